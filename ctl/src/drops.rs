//! `drops`: the packets that policy drops on this node, from the agent's socket.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use futures_util::StreamExt;
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tortie_attachments::socket::{Connection, Request};
use tortie_policy::{Direction, DropReason, DropReport, Party};

use crate::cluster;
use crate::error::{Answer, Error, Result};
use crate::output::{Format, notice};
use crate::target::Target;

const FROM_AFAR: &str = "It talks to the agent of the node that it runs on. From elsewhere:
  kubectl exec -n kube-system AGENT_POD -- tortiectl drops";

#[derive(clap::Args)]
#[command(after_help = FROM_AFAR)]
pub struct Options {
    /// Only packets from or to this address or pod, as NAME or NAMESPACE/NAME. With -n alone, that namespace's pods
    target: Option<Target>,
    /// The most lines to print in a second. The rest are counted
    #[arg(long, value_name = "LINES", default_value = "20")]
    rate: NonZeroU32,
    /// Stop after this many lines
    #[arg(long, value_name = "LINES")]
    count: Option<NonZeroU32>,
}

pub async fn run(options: &Options, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    let mut connection = Connection::open(cluster.state_dir()).await?;
    timeout(cluster.request_timeout, connection.ask(&Request::Drops)).await.map_err(|_| {
        Error::Access(format!("tortie-node did not answer within {:?}; read its log", cluster.request_timeout))
    })??;
    notice("Following drops on this node.");

    // A stream keeps a line that is half read while the clock is seen to.
    let next = async |mut from: Connection| Some((from.receive::<DropReport>().await, from));
    let mut reports = std::pin::pin!(futures_util::stream::unfold(connection, next));
    let mut seconds = interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut this_second, mut printed) = (0_u64, 0_u64);
    while options.count.is_none_or(|count| printed < count.get().into()) {
        let report = tokio::select! {
            biased;
            _ = seconds.tick() => {
                if let over @ 1.. = std::mem::take(&mut this_second).saturating_sub(options.rate.get().into()) {
                    notice(format_args!("... and {over} more in that second; --rate shows more"));
                }
                continue;
            }
            report = reports.next() => report.transpose()?.flatten(),
        };
        let report = report.ok_or_else(|| Error::Access("tortie-node has stopped; run this again".to_owned()))?;
        let ends = [&report.source, &report.destination];
        if ends.iter().any(|party| is_wanted(party, options.target.as_ref(), cluster.namespace.as_deref())) {
            this_second += 1;
            if this_second <= options.rate.get().into() {
                printed += 1;
                if format.print_item(&Line::new(&report))?.is_break() {
                    break;
                }
            }
        }
    }
    Ok(Answer::Yes)
}

fn is_wanted(party: &Party, target: Option<&Target>, namespace: Option<&str>) -> bool {
    let (its_namespace, its_name) = party.pod.as_ref().and_then(|pod| pod.split_once('/')).unzip();
    let is_in = |namespace: Option<&str>| namespace.is_none() || namespace == its_namespace;
    match target {
        Some(Target::Address(address)) => party.address == *address,
        Some(Target::Pod { namespace: own, name }) => its_name == Some(name) && is_in(own.as_deref().or(namespace)),
        None => is_in(namespace),
    }
}

/// What scripts are promised, whatever the agent's own messages become.
#[derive(Serialize)]
struct Line<'a> {
    time: String,
    audit: bool,
    reason: DropReason,
    direction: Direction,
    protocol: String,
    source: &'a Party,
    destination: &'a Party,
    policies: &'a [String],
    link: &'a str,
    #[serde(skip)]
    report: &'a DropReport,
}

impl<'a> Line<'a> {
    fn new(report: &'a DropReport) -> Self {
        Self {
            time: format!("{:.3}", Timestamp::from_millisecond(report.time_ms).unwrap_or_default()),
            audit: report.audit,
            reason: report.reason,
            direction: report.direction,
            protocol: report.protocol.to_string(),
            source: &report.source,
            destination: &report.destination,
            policies: &report.policies,
            link: &report.link,
            report,
        }
    }
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.time, self.report)
    }
}
