//! Looking again until only lasting faults are left.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::fault::Fault;
use super::judge::judge;
use crate::cluster::Datastore;
use crate::error::Result;
use crate::ipam::census::{Census, Focus};
use crate::ipam::here::Here;
use crate::output::{Progress, counted};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Inquiry<'a> {
    datastore: &'a Datastore,
    here: Option<&'a Here>,
    /// Of the first look, since the later ones read few pods.
    pub is_own_cluster: bool,
    pub pods: usize,
    /// The latest, to which the faults' repairs refer.
    pub census: Census,
    /// Those that every look has found.
    pub faults: Vec<Fault>,
}

impl<'a> Inquiry<'a> {
    /// A clean store takes one look. What a pod on its way could explain is watched for `settle`.
    pub async fn run(
        datastore: &'a Datastore,
        here: Option<&'a Here>,
        settle: Duration,
        gone_nodes: &[String],
    ) -> Result<Self> {
        let census = Census { gone_nodes: gone_nodes.to_vec(), ..Census::take(datastore, here, None).await? };
        let (is_own_cluster, pods) = (census.is_own_cluster(), census.pods.len());
        let faults = judge(&census, is_own_cluster);
        let mut inquiry = Self { datastore, here, is_own_cluster, pods, census, faults };
        let (deadline, mut pause) = (Instant::now() + settle, FIRST_PAUSE);
        inquiry.look_again().await?;
        while inquiry.faults.iter().any(|fault| fault.kind.may_pass()) && Instant::now() < deadline {
            let left = deadline.saturating_duration_since(Instant::now()).as_secs() + 1;
            let (suspects, whole) = (counted(inquiry.faults.len(), "suspect"), settle.as_secs() as usize);
            let progress = Progress::start(&format!("Watching {suspects} for {left} s more"), Some(whole));
            progress.advance(whole.saturating_sub(left as usize));
            sleep_until(deadline.min(Instant::now() + pause)).await;
            drop(progress);
            pause = LONGEST_PAUSE.min(pause * 2);
            inquiry.look_again().await?;
        }
        Ok(inquiry)
    }

    /// Each of its reads follows all those of the look before, so what both find was no trick of their order.
    pub async fn look_again(&mut self) -> Result<()> {
        if self.faults.is_empty() {
            return Ok(());
        }
        let focus = Focus {
            pods: self.faults.iter().flat_map(|fault| fault.pods.clone()).collect(),
            handles: self.faults.iter().filter_map(|fault| fault.handle.clone()).collect(),
        };
        // Two at once would double the memory.
        let gone_nodes = std::mem::take(&mut self.census).gone_nodes;
        self.census = Census { gone_nodes, ..Census::take(self.datastore, self.here, Some(&focus)).await? };
        let before: BTreeSet<_> = self.faults.iter().map(Fault::identity).collect();
        let mut faults = judge(&self.census, self.is_own_cluster);
        faults.retain(|fault| before.contains(&fault.identity()));
        faults.shrink_to_fit();
        self.faults = faults;
        Ok(())
    }
}
