//! The live records, kept in step with their files.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use prometheus_client::metrics::gauge::Gauge;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::time::sleep;
use tortie_attachments::{Error as StateError, Folder, Loaded, Record, RecordName, StateDir};
use tortie_bookkeeping::Machine;

use super::Pods;
use crate::agent::Agent;
use crate::error::Error;
use crate::observe::Metrics;

const PART: &str = "pods";
/// Also lets whoever is deleting the folders finish.
const REWATCH_PAUSE: Duration = Duration::from_secs(1);
/// Lets the call that made a change end first. One that cannot wait asks on the socket.
pub const AFTER_CALL: Duration = Duration::from_millis(10);
const FOLDER_GONE: Flags = Flags::IN_DELETE_SELF.union(Flags::IN_MOVE_SELF);

/// The finished records of this boot, on every network.
pub type Live = Arc<BTreeMap<RecordName, Arc<Record>>>;

pub struct Mirror {
    live: watch::Sender<Option<Live>>,
    count: Gauge,
}

impl Mirror {
    pub fn new(metrics: &Metrics) -> Self {
        let count = metrics.register("attachments", "Pod interfaces that are live on this node", Gauge::default());
        Self { live: watch::Sender::new(None), count }
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Live>> {
        self.live.subscribe()
    }

    pub fn live(&self) -> Option<Live> {
        self.live.borrow().clone()
    }

    /// Reads one record again, and returns it if it is live.
    pub fn reload(&self, machine: &Machine, name: &RecordName) -> Result<Option<Arc<Record>>, StateError> {
        let Some(mut live) = self.live() else { return Ok(None) };
        let record = read(machine, name, live.get(name))?;
        if record.as_ref() != live.get(name) {
            match record.clone() {
                Some(record) => Arc::make_mut(&mut live).insert(name.clone(), record),
                None => Arc::make_mut(&mut live).remove(name),
            };
            self.publish(live);
        }
        Ok(record)
    }

    fn reload_all(&self, machine: &Machine) -> Result<(), StateError> {
        let (before, mut live) = (self.live(), BTreeMap::new());
        for name in machine.state.list_all(Folder::Attachments)? {
            let known = before.as_ref().and_then(|before| before.get(&name));
            let record = read(machine, &name, known).inspect_err(|error| log::warn!("{error}"));
            live.extend(record.unwrap_or_else(|_| known.cloned()).map(|record| (name, record)));
        }
        if before.as_deref() != Some(&live) {
            self.publish(Arc::new(live));
        }
        Ok(())
    }

    fn publish(&self, live: Live) {
        self.count.set(live.len() as i64);
        self.live.send_replace(Some(live));
    }
}

/// Damage proves nothing about a pod, so what was `known` of it stands.
fn read(machine: &Machine, name: &RecordName, known: Option<&Arc<Record>>) -> Result<Option<Arc<Record>>, StateError> {
    Ok(match machine.state.load(Folder::Attachments, name)? {
        Loaded::Whole(record) if record.finished && record.holder.boot_id == machine.boot_id => Some(record.into()),
        Loaded::Damaged => known.cloned(),
        Loaded::Whole(_) | Loaded::Missing | Loaded::Newer => None,
    })
}

pub async fn follow(agent: &Agent) -> Result<Infallible, Error> {
    agent.health.starting(PART);
    let (pods, mut is_polling) = (&agent.pods, false);
    loop {
        let created = pods.machine.state.create_folders();
        // Watching starts before reading, so that no change falls between.
        let watcher = Watcher::open(&pods.machine.state);
        let read = created.and_then(|()| pods.mirror.reload_all(&pods.machine));
        agent.health.report(PART, &read);
        pods.queue_changed.notify_one();
        let watched = if read.is_ok() { async { watcher?.follow(pods).await }.await } else { Ok(()) };
        // A busy node may have used up its inotify instances, which must not stop its pods from starting.
        if let (Err(error), false) = (&watched, is_polling) {
            log::warn!("cannot watch state_dir ({error}), so it is read each second; raise the fs.inotify limits");
        }
        is_polling = watched.is_err();
        sleep(REWATCH_PAUSE).await;
        pods.state_disturbed.notify_one();
    }
}

struct Watcher {
    inotify: Inotify,
    /// It only tells when there is something to read, which it can of any descriptor.
    readiness: pipe::Receiver,
    attachments: WatchDescriptor,
    releases: WatchDescriptor,
}

impl Watcher {
    fn open(state: &StateDir) -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        let arrivals = FOLDER_GONE | Flags::IN_CLOSE_WRITE | Flags::IN_MOVED_TO;
        let departures = Flags::IN_MOVED_FROM | Flags::IN_DELETE;
        inotify.add_watch(state.root(), FOLDER_GONE | Flags::IN_DELETE)?;
        Ok(Self {
            attachments: inotify.add_watch(&state.folder(Folder::Attachments), arrivals | departures)?,
            releases: inotify.add_watch(&state.folder(Folder::Releases), arrivals | departures)?,
            readiness: pipe::Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned()?)?,
            inotify,
        })
    }

    /// Returns when a folder has gone, or events were lost.
    async fn follow(&self, pods: &Pods) -> io::Result<()> {
        loop {
            self.readiness.readable().await?;
            sleep(AFTER_CALL).await;
            let mut events = Vec::new();
            loop {
                match self.readiness.try_io(|| Ok(self.inotify.read_events()?)) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    more => events.extend(more?),
                }
            }
            for event in events {
                if event.mask.intersects(FOLDER_GONE | Flags::IN_IGNORED | Flags::IN_Q_OVERFLOW) {
                    return Ok(());
                } else if event.wd == self.attachments {
                    follow_record(pods, &event);
                } else if event.wd == self.releases {
                    pods.queue_changed.notify_one();
                } else {
                    pods.state_disturbed.notify_one();
                }
            }
        }
    }
}

fn follow_record(pods: &Pods, event: &InotifyEvent) {
    let Some(name) = event.name.as_ref().and_then(|name| RecordName::of_file(name.to_str()?)) else { return };
    match pods.mirror.reload(&pods.machine, &name) {
        Ok(None) if event.mask.contains(Flags::IN_CLOSE_WRITE) => pods.add_abandoned.notify_one(),
        Ok(_) => {}
        Err(error) => log::warn!("{error}"),
    }
}
