//! What only a node itself can tell: whether a booking's interface is gone.

use std::fs;
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use tortie_attachments::{Folder, Loaded, Record, RecordName};
use tortie_bookkeeping::detach::{self, Presence};
use tortie_bookkeeping::{DEFAULT_LINK_PREFIX, Error, Finding, Machine, Sweep};
use tortie_connect::DatastoreType;

use super::booking::{Booking, Usage};
use crate::cluster::{self, Datastore, Install};

/// Longer than a whole call of the plugin's. An ADD of Calico's, or of another `state_dir`, holds no lock of ours.
const LONGEST_ADD: SignedDuration = SignedDuration::from_mins(2);

type Result<T> = std::result::Result<T, Error>;

/// The node that we run on.
pub struct Here {
    machine: Machine,
    /// `None` with the local store, all of which is this node's.
    name: Option<String>,
    /// From another network namespace, a missing link proves nothing. Only a record shows which is the node's.
    sees_links: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Alive,
    /// Nothing here tells.
    Unknown,
    /// Nothing here has the address, but an ADD may yet take it up.
    Unaccounted,
    /// With the evidence.
    Dead(&'static str),
}

impl Here {
    /// `None` unless the plugin has run on this machine, and we may read its records.
    pub fn find(options: &cluster::Options, datastore: &Datastore) -> Option<Self> {
        let machine = Machine::open(options.state_dir(), DEFAULT_LINK_PREFIX).ok()?;
        fs::read_dir(machine.state.folder(Folder::Attachments)).ok()?;
        let names = machine.state.list_all(Folder::Attachments).ok()?;
        let records: Vec<_> = names.iter().filter_map(|name| record_of_this_boot(&machine, name)).collect();
        let sees_links = records.iter().flat_map(|record| &record.host_link).any(|link| link.netns == machine.netns);
        let name = (datastore.kind != DatastoreType::Local).then(|| node_name(&machine, &records));
        Some(Self { machine, name, sees_links })
    }

    pub async fn life_of(&self, booking: &Booking) -> Result<Life> {
        // An ADD in flight looks dead too, and holds its container's lock.
        Ok(match self.look(booking).await? {
            Life::Dead(_) if self.lock(booking)?.is_none() => Life::Alive,
            life => life,
        })
    }

    fn lock(&self, booking: &Booking) -> Result<Option<(Sweep<'_>, RecordName)>> {
        let Some(record) = booking.stand_in() else { return Ok(None) };
        let (sweep, name) = (Sweep::new(&self.machine, None)?, RecordName::of(&record.attachment()));
        Ok(sweep.try_lock(&name)?.then_some((sweep, name)))
    }

    async fn look(&self, booking: &Booking) -> Result<Life> {
        let is_ours = self.name.as_ref().is_none_or(|name| *name == booking.node);
        if is_ours && booking.usage == Usage::Reserve {
            return self.life_in_reserve(booking.address()).await;
        }
        let stand_in = (is_ours && matches!(booking.usage, Usage::Pod | Usage::Container)).then(|| booking.stand_in());
        let Some(stand_in) = stand_in.flatten() else { return Ok(Life::Unknown) };
        let (machine, attachment) = (&self.machine, stand_in.attachment());
        let is_of_earlier_boot = booking.boot_id.as_ref().is_some_and(|boot| *boot != machine.boot_id);
        if machine.netlink.link_holding(booking.address()).await?.is_some() {
            return Ok(Life::Alive);
        }
        Ok(match machine.state.load(Folder::Attachments, &RecordName::of(&attachment))? {
            _ if is_of_earlier_boot && !machine.is_live(booking.address()).await? => {
                Life::Dead("its node has rebooted since")
            }
            Loaded::Whole(record) if detach::is_dead(machine, &record).await? => Life::Dead("its link is gone"),
            Loaded::Whole(record) if record.host_link.is_some() && self.sees_links => Life::Alive,
            Loaded::Whole(_) | Loaded::Damaged | Loaded::Newer => Life::Unknown,
            Loaded::Missing if machine.is_live(booking.address()).await? => Life::Alive,
            Loaded::Missing if machine.state.is_only_queued(&attachment)? => Life::Dead("its release is only queued"),
            Loaded::Missing => self.life_without_record(booking, stand_in).await?,
        })
    }

    /// The agent hands an address out before it books it to the pod.
    async fn life_in_reserve(&self, address: IpAddr) -> Result<Life> {
        let is_granted = self.machine.state.grants()?.iter().any(|grant| grant.addresses.contains(&address));
        Ok(if is_granted || self.machine.is_live(address).await? { Life::Alive } else { Life::Unknown })
    }

    async fn life_without_record(&self, booking: &Booking, stand_in: Record) -> Result<Life> {
        let is_routed = booking.is_routed || (booking.boot_id.is_none() && booking.network == Install::NETWORK);
        if !is_routed || !self.sees_links {
            return Ok(Life::Unknown);
        }
        // A link that is down has no route.
        Ok(match detach::host_link(&self.machine, &self.machine.with_host_link(stand_in)).await? {
            Presence::Gone if booking.is_older_than(LONGEST_ADD, Timestamp::now()) => Life::Dead("its link is gone"),
            Presence::Gone => Life::Unaccounted,
            Presence::Ours(_) => Life::Alive,
            Presence::Unlabelled | Presence::Unknowable => Life::Unknown,
        })
    }

    /// Whether the booking is dead while its container is locked. Its record is then retired.
    pub async fn retire(&self, booking: &Booking) -> Result<bool> {
        let Some((sweep, name)) = self.lock(booking)? else { return Ok(false) };
        if !matches!(self.look(booking).await?, Life::Dead(_)) {
            return Ok(false);
        }
        if let Finding::Dead(record) = sweep.examine(&name).await? {
            sweep.retire(*record).await?;
        }
        self.machine.state.mark_freed([booking.address()]);
        Ok(true)
    }
}

fn record_of_this_boot(machine: &Machine, name: &RecordName) -> Option<Box<Record>> {
    match machine.state.load(Folder::Attachments, name) {
        Ok(Loaded::Whole(record)) if record.holder.boot_id == machine.boot_id => Some(record),
        _ => None,
    }
}

/// What the plugin here last called the node, else the agent, else the host.
fn node_name(machine: &Machine, records: &[Box<Record>]) -> String {
    let recorded = records.iter().map(|record| record.holder.node.clone());
    let published = fs::read_to_string(machine.state.root().join("nodename")).map(|text| text.trim().to_owned());
    let host = nix::unistd::gethostname().map(|name| name.to_string_lossy().to_lowercase());
    recorded.chain(published).chain(host).find(|name| !name.is_empty()).unwrap_or_default()
}
