//! What has changed since a task last looked. Bursts fold into one answer, and no queue can overflow.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::{Rc, Weak};

use ipnetwork::IpNetwork;
use tokio::sync::Notify;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dirty {
    /// Any pool, or the tunnels' settings.
    pub pools: bool,
    /// Added, changed or removed.
    pub blocks: BTreeSet<IpNetwork>,
    pub nodes: BTreeSet<String>,
    /// This node's own object in Kubernetes.
    pub kubernetes_node: bool,
    /// A watch has listed everything or come back: for the first time, or after an outage or a restore.
    pub resynced: bool,
}

#[derive(Default)]
struct Mailbox {
    dirty: RefCell<Dirty>,
    filled: Notify,
}

pub struct Changes(Rc<Mailbox>);

impl Changes {
    /// Waits for a change. Safe to cancel.
    pub async fn next(&mut self) -> Dirty {
        loop {
            let dirty = self.take();
            if dirty != Dirty::default() {
                return dirty;
            }
            self.0.filled.notified().await;
        }
    }

    pub fn take(&mut self) -> Dirty {
        self.0.dirty.take()
    }
}

#[derive(Default)]
pub(super) struct Subscribers(RefCell<Vec<Weak<Mailbox>>>);

impl Subscribers {
    pub fn add(&self, so_far: Dirty) -> Changes {
        let mailbox = Rc::new(Mailbox { dirty: RefCell::new(so_far), filled: Notify::new() });
        self.0.borrow_mut().push(Rc::downgrade(&mailbox));
        Changes(mailbox)
    }

    pub fn mark(&self, change: impl Fn(&mut Dirty)) {
        for mailbox in self.0.borrow().iter().filter_map(Weak::upgrade) {
            change(&mut mailbox.dirty.borrow_mut());
            mailbox.filled.notify_one();
        }
    }
}
