//! Pods that come and go on two nodes while something happens to the datastore.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use crate::scene::*;

#[derive(Default)]
pub struct Churn {
    stopped: AtomicBool,
    added: AtomicUsize,
    refusals: Mutex<Vec<String>>,
    in_use: Mutex<BTreeSet<IpAddr>>,
}

impl Churn {
    /// Runs `trouble` under load, then asserts that one GC leaves only what runs. Returns why any ADDs were refused.
    pub fn during(scene: &Scene, trouble: impl FnOnce(&Self)) -> Vec<String> {
        let nodes = [scene.node.clone(), scene.add_node("node-b")];
        let bystanders = nodes.each_ref().map(|node| scene.start_on(node, &format!("bystander-on-{}", node.name())));
        let churn = Self::default();
        let pod = |number: usize| scene.pod_on(&nodes[number % 2], &format!("web-{number}"), json!({}));
        let pods: Vec<_> = (0..3).map(|number| (&nodes[number % 2], pod(number))).collect();
        let (config, shared) = (&scene.config, &churn);
        thread::scope(|scope| {
            for (node, pod) in &pods {
                scope.spawn(move || shared.stopping_after(|| shared.cycle(node, config, pod)));
            }
            churn.stopping_after(|| {
                churn.wait_for_adds(3);
                trouble(&churn);
                churn.wait_for_adds(6);
            });
        });
        for bystander in &bystanders {
            bystander.node.gc(config, &[&bystander.pod]).ok();
            bystander.assert_untouched();
        }
        scene.assert_only(&bystanders.each_ref());
        churn.refusals.into_inner().unwrap()
    }

    pub fn wait_for_adds(&self, more: usize) {
        let goal = self.added.load(SeqCst) + more;
        self.wait("ADDs to succeed", || self.added.load(SeqCst) >= goal);
    }

    pub fn wait_for_refusals(&self, more: usize) {
        let count = || self.refusals.lock().unwrap().len();
        let goal = count() + more;
        self.wait("ADDs to be refused", || count() >= goal);
    }

    fn wait(&self, what: &str, holds: impl Fn() -> bool) {
        wait_until(what, || holds() || self.stopped.load(SeqCst));
    }

    /// One thread's failure must end the others, or the test would hang.
    fn stopping_after(&self, work: impl FnOnce()) {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        self.stopped.store(true, SeqCst);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    fn cycle(&self, node: &Node, config: &Value, sandbox: &Pod) {
        for round in (0..).take_while(|_| !self.stopped.load(SeqCst)) {
            let pod = sandbox.with_id(&format!("{}-{round}", &sandbox.container_id[..16]));
            let added = node.add(config, &pod);
            if added.status.success() {
                self.use_for_a_moment(&Running::from_outcome(node, config, &pod, &added));
                self.added.fetch_add(1, SeqCst);
            } else {
                let (code, message) = added.error();
                assert_eq!(pod.links(), [""; 0], "a refused ADD left its link");
                self.refusals.lock().unwrap().push(format!("{code}: {message}"));
            }
            node.del(config, &pod).ok();
            assert_eq!(pod.links(), [""; 0], "a DEL left its link");
        }
    }

    fn use_for_a_moment(&self, running: &Running) {
        let is_new = |address: &IpAddr| self.in_use.lock().unwrap().insert(*address);
        assert!(running.addresses.iter().all(is_new), "one of {:?} is in use", running.addresses);
        running.assert_reachable();
        self.in_use.lock().unwrap().retain(|address| !running.addresses.contains(address));
    }
}
