//! Turns a watch's events into changes. Unlike a `Mirror` it keeps no objects, since the planner has them.

use std::collections::BTreeSet;
use std::mem;
use std::time::Instant;

use tortie_datastore::Event;
use tortie_datastore::kubernetes::ObjectName;
use tortie_policy::{Id, Namespace, Planner, Pod, Policy, World};

/// A kind of object that the planner takes.
pub trait Watched: Sized {
    fn version(&self) -> u64;
    fn known(world: &World) -> BTreeSet<Id>;
    fn set(planner: &mut Planner, id: &Id, object: Option<Self>);
}

impl Watched for Pod {
    fn version(&self) -> u64 {
        self.version
    }

    fn known(world: &World) -> BTreeSet<Id> {
        world.pods().map(|pod| pod.id.clone()).collect()
    }

    fn set(planner: &mut Planner, id: &Id, object: Option<Self>) {
        planner.set_pod(id, object);
    }
}

impl Watched for Namespace {
    fn version(&self) -> u64 {
        self.version
    }

    fn known(world: &World) -> BTreeSet<Id> {
        world.namespaces().map(|namespace| Id::new("", &namespace.name)).collect()
    }

    fn set(planner: &mut Planner, id: &Id, object: Option<Self>) {
        planner.set_namespace(&id.name, object);
    }
}

impl Watched for Policy {
    fn version(&self) -> u64 {
        self.version
    }

    fn known(world: &World) -> BTreeSet<Id> {
        world.policies().map(|policy| policy.id.clone()).collect()
    }

    fn set(planner: &mut Planner, id: &Id, object: Option<Self>) {
        planner.set_policy(id, object);
    }
}

#[derive(Debug, Default)]
pub struct Feed {
    /// What the list under way has yet to show.
    unseen: BTreeSet<Id>,
    pub is_synced: bool,
    /// A list is under way, so what the planner holds is part old and part new.
    pub is_listing: bool,
    pub stale_since: Option<Instant>,
    pub failure: Option<String>,
    /// The highest resource version put.
    pub version: u64,
}

impl Feed {
    /// The kernel may hold an earlier agent's rules, so the view ages from now until the first list.
    pub fn unread() -> Self {
        Self { stale_since: Some(Instant::now()), ..Self::default() }
    }

    pub fn apply<T: Watched>(&mut self, planner: &mut Planner, event: Event<ObjectName, T>) {
        match event {
            Event::Put(name, object) => {
                self.version = self.version.max(object.version());
                self.set(planner, &name, Some(object));
            }
            Event::Delete(name) => self.set::<T>(planner, &name, None),
            Event::Listing => {
                (self.unseen, self.is_listing, self.version) = (T::known(planner.world()), true, 0);
                self.stale_since.get_or_insert_with(Instant::now);
            }
            Event::Listed => {
                mem::take(&mut self.unseen).iter().for_each(|id| T::set(planner, id, None));
                (self.is_synced, self.is_listing, self.stale_since, self.failure) = (true, false, None, None);
            }
            Event::Interrupted(error) => {
                self.failure = Some(error.to_string());
                self.stale_since.get_or_insert_with(Instant::now);
            }
            Event::Resumed => (self.stale_since, self.failure) = (None, None),
        }
    }

    fn set<T: Watched>(&mut self, planner: &mut Planner, name: &ObjectName, object: Option<T>) {
        let id = Id::new(&name.namespace, &name.name);
        self.unseen.remove(&id);
        T::set(planner, &id, object);
    }
}
