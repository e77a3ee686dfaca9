//! Makes sure, ahead of a pod's ADD, that the agent's view is no older than the pod.
//!
//! A watch can lag without knowing it. So when a Pod arrives on this node, the API server is asked for the versions of
//! its Namespace and policies. Its ADD, which the kubelet needs far longer to come to, waits for the watches to show them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;

use futures_util::stream::{self, StreamExt};
use tokio::sync::Notify;
use tortie_bookkeeping::objects::Pod;

use super::stocking::expects_orders;
use crate::agent::Agent;
use crate::policy::Surroundings;
use crate::retry::time_to_retry;

const READS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Lookahead {
    /// By the pod's uid.
    read: RefCell<BTreeMap<String, Rc<Surroundings>>>,
    /// Pods that were not expected to have an ADD, and do.
    asked: RefCell<BTreeSet<String>>,
    pub changed: Notify,
}

impl Lookahead {
    /// Has them read, if they are not known.
    pub fn surroundings(&self, pod: &Pod) -> Option<Rc<Surroundings>> {
        let known = self.read.borrow().get(&pod.metadata.uid).cloned();
        if known.is_none() && self.asked.borrow_mut().insert(pod.metadata.uid.clone()) {
            self.changed.notify_one();
        }
        known
    }

    pub fn forget(&self, pod: &Pod) {
        self.read.borrow_mut().remove(&pod.metadata.uid);
    }

    pub fn forget_all(&self) {
        self.read.take();
    }

    /// The uids of the pods to read for, by namespace.
    fn due(&self, agent: &Agent) -> BTreeMap<String, Vec<String>> {
        let (workloads, mut read, mut asked) =
            (&agent.reserve.workloads, self.read.borrow_mut(), self.asked.borrow_mut());
        let pods = workloads.pods();
        let uids: BTreeSet<&String> = pods.values().map(|pod| &pod.metadata.uid).collect();
        read.retain(|uid, _| uids.contains(uid));
        asked.retain(|uid| uids.contains(uid) && !read.contains_key(uid));
        let mut wanted = if expects_orders(agent) { workloads.pending(agent) } else { Vec::new() };
        wanted.extend(pods.values().filter(|pod| asked.contains(&pod.metadata.uid)).cloned());
        let mut due: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for Pod { metadata, .. } in wanted.iter().map(Rc::as_ref).filter(|pod| !read.contains_key(&pod.metadata.uid)) {
            due.entry(metadata.namespace.clone()).or_default().push(metadata.uid.clone());
        }
        due
    }
}

pub async fn run(agent: &Agent) -> Infallible {
    let Some(api) = &agent.api else { return std::future::pending().await };
    let lookahead = &agent.reserve.lookahead;
    loop {
        let read = |(namespace, uids): (String, Vec<String>)| async move {
            (agent.policy.surroundings(api, &namespace).await, uids)
        };
        let (mut answers, mut has_failed) =
            (stream::iter(lookahead.due(agent)).map(read).buffer_unordered(READS_AT_ONCE), false);
        while let Some((outcome, uids)) = answers.next().await {
            match outcome.inspect_err(|error| log::debug!("for the reserve: {error}")).ok().flatten().map(Rc::new) {
                Some(found) => lookahead.read.borrow_mut().extend(uids.into_iter().map(|uid| (uid, found.clone()))),
                None => has_failed = true,
            }
            agent.reserve.progress.send_replace(());
        }
        tokio::select! {
            () = lookahead.changed.notified() => {}
            () = time_to_retry(has_failed) => {}
        }
    }
}
