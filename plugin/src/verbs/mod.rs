//! The CNI commands.

mod add;
mod check;
mod del;
mod gc;
mod obtain;
mod rebuild;
mod room;
mod settle;
mod status;
mod sweep;

pub use add::add;
pub use check::check;
pub use del::del;
pub use gc::gc;
pub use obtain::new_holder;
pub use status::status;

use std::time::Duration;

use tortie_attachments::Record;
use tortie_ipam::PodName;

use crate::cluster::Cluster;
use crate::cni::{Attachment, process_variables};
use crate::config::{Config, Document, IpamPlugin};
use crate::delegate::Delegate;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::persona::Role;

/// The longest that DEL, or the undoing of a failed ADD, waits for the datastore.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// Two stores that forward to each other must not hold a call for ever.
const MOST_MOVES: u32 = 4;

/// What a command works with, once its config is known to be good.
struct Context<'a> {
    node: &'a Node,
    document: &'a Document,
    cluster: Cluster,
}

impl<'a> Context<'a> {
    fn open(node: &'a Node, document: &'a Document, timeout: Option<Duration>) -> Result<Self> {
        Self::connect(node, document, Config::parse(document, &node.basics, &process_variables)?, timeout)
    }

    fn connect(node: &'a Node, document: &'a Document, config: Config, timeout: Option<Duration>) -> Result<Self> {
        Ok(Self { node, document, cluster: Cluster::connect(&node.basics, config, timeout)? })
    }

    /// Does `work`, and again wherever a migration has taken the datastore meanwhile.
    async fn following<T>(&mut self, mut work: impl AsyncFnMut(&Self) -> Result<T>) -> Result<T> {
        let mut chances = MOST_MOVES;
        loop {
            match work(self).await {
                Err(Error::Moved(note)) if chances > 0 => Box::pin(self.cluster.follow(*note)).await?,
                Err(Error::Overtaken) if chances > 0 => {
                    log::info!("a migration has overtaken the call; starting again")
                }
                outcome => return outcome,
            }
            chances -= 1;
        }
    }

    fn config(&self) -> &Config {
        &self.cluster.config
    }
}

/// The IPAM plugin that the config names, if it is not ours.
fn configured_delegate(node: &Node, document: &Document) -> Result<Option<Delegate>> {
    matches!(node.basics.ipam, IpamPlugin::Delegate(_)).then(|| Delegate::new(document, None)).transpose()
}

/// A record for an attachment that has none, as this config would have made it.
fn stand_in(node: &Node, document: &Document, attachment: &Attachment, pod: Option<PodName>) -> Result<Record> {
    outline(node, document, Record::unknown(attachment, pod))
}

/// Adds to a record what follows from the config alone.
fn outline(node: &Node, document: &Document, mut record: Record) -> Result<Record> {
    record.delegate = configured_delegate(node, document)?.and_then(|delegate| delegate.ipam());
    Ok(if node.basics.persona.role == Role::Interface { node.with_host_link(record) } else { record })
}
