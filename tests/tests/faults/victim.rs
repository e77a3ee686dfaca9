//! A call that is about to be interrupted, and the ways in which a runtime goes on afterwards.

use std::sync::atomic::{AtomicU16, Ordering};

use crate::scene::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Add,
    /// An ADD that must create its pools and claim its blocks.
    FirstAdd,
    /// An ADD that takes its link and its fixed addresses from the pod's older sandbox, which is still there.
    Takeover,
    /// An ADD as another plugin's IPAM.
    IpamAdd,
    Del,
    /// A DEL that must find the addresses by their handle.
    DelWithoutRecord,
    /// A GC of three: a sandbox that lives on, one that is gone, and one whose record is gone too.
    Gc,
}

#[derive(Clone, Copy, Debug)]
pub enum Recovery {
    Del,
    /// The same ADD again, and then its DEL.
    Retry,
    Gc,
    /// The sandbox goes with no DEL and no GC. Another pod's ADD must tidy up.
    NextAdd,
}

impl Verb {
    fn patch(self) -> Value {
        match self {
            Self::FirstAdd => unused_ranges(),
            Self::Takeover => json!({"runtimeConfig": {"ips": ["10.244.0.9", "fd00:244::9"]}}),
            Self::IpamAdd => json!({"type": "tortie-ipam"}),
            _ => json!({}),
        }
    }

    pub fn recoveries(self) -> &'static [Recovery] {
        match self {
            Self::Add | Self::FirstAdd | Self::Takeover => {
                &[Recovery::Del, Recovery::Retry, Recovery::Gc, Recovery::NextAdd]
            }
            Self::Del => &[Recovery::Del, Recovery::Gc, Recovery::NextAdd],
            Self::IpamAdd | Self::DelWithoutRecord | Self::Gc => &[Recovery::Del, Recovery::Gc],
        }
    }
}

pub struct Victim<'a> {
    pub call: Call,
    scene: &'a Scene,
    bystander: &'a Running,
    config: Value,
    /// The sandboxes that still have their namespace.
    pods: Vec<Pod>,
    gone: Vec<Pod>,
}

impl<'a> Victim<'a> {
    /// With `named`, its sandboxes are Kubernetes pods'.
    pub fn stage(scene: &'a Scene, bystander: &'a Running, verb: Verb, named: bool) -> Self {
        let node = &scene.node;
        let sandbox = |name| if named { scene.pod(name) } else { node.sandbox() };
        let config = scene.with(verb.patch());
        let (pod, mut older, mut gone) = (sandbox("victim"), None, Vec::new());
        let call = match verb {
            Verb::Add | Verb::FirstAdd | Verb::IpamAdd => node.call("ADD", &config).pod(&pod),
            Verb::Takeover => {
                older = Some(Running::add(node, &config, &sandbox("victim")).pod);
                node.call("ADD", &config).pod(&pod)
            }
            Verb::Del | Verb::DelWithoutRecord => {
                let running = Running::add(node, &config, &pod);
                if verb == Verb::DelWithoutRecord {
                    running.lose_record();
                }
                node.call("DEL", &config).pod(&pod)
            }
            Verb::Gc => {
                gone = vec![sandbox("dead"), sandbox("forgotten")];
                let [_, _, forgotten] = [&pod, &gone[0], &gone[1]].map(|pod| Running::add(node, &config, pod));
                forgotten.lose_record();
                gone.iter().for_each(Pod::destroy);
                gc_call(node, &config, &[&bystander.pod])
            }
        };
        Self { call, scene, bystander, config, pods: [pod].into_iter().chain(older).collect(), gone }
    }

    /// Checks the state that the interruption left, recovers, and asserts that only the bystander remains.
    pub fn recover(mut self, recovery: Recovery) {
        let (scene, node) = (self.scene, &self.scene.node);
        scene.assert_nothing_unbooked_is_in_use(&self.pods);
        match recovery {
            Recovery::Del => self.del(),
            Recovery::Retry => {
                self.add_again();
                self.del();
            }
            Recovery::Gc => {
                self.destroy();
                node.gc(&self.config, &[&self.bystander.pod]).ok();
            }
            Recovery::NextAdd => {
                self.destroy();
                self.pods.push(node.sandbox());
                let next = Running::add(node, &self.config, &self.pods[0]);
                scene.assert_booked(&[self.bystander, &next]);
                next.del().ok();
            }
        }
        scene.assert_only(&[self.bystander]);
        self.assert_annotations_are_withdrawn();
        self.destroy();
    }

    fn del(&self) {
        for pod in self.pods.iter().chain(&self.gone) {
            self.scene.node.del(&self.config, pod).ok();
        }
    }

    fn destroy(&mut self) {
        self.pods.iter().for_each(Pod::destroy);
        self.gone.append(&mut self.pods);
    }

    fn add_again(&self) {
        let (node, pod) = (&self.scene.node, &self.pods[0]);
        let added = node.add(&self.config, pod);
        if added.status.success() {
            let running = Running::from_outcome(node, &self.config, pod, &added);
            running.assert_reachable();
            self.scene.assert_booked(&[self.bystander, &running]);
        } else {
            // The first had done all but say so.
            added.fails(100, &[]);
            node.check(&self.config, pod, &Value::Null).ok();
        }
    }

    fn assert_annotations_are_withdrawn(&self) {
        let pods = self.pods.iter().chain(&self.gone).filter(|_| self.config["policy"]["type"] == "k8s");
        for (namespace, name) in pods.filter_map(|pod| pod.kubernetes.as_ref()) {
            let pod = self.scene.api().get(&format!("/api/v1/namespaces/{namespace}/pods/{name}"));
            let address = &pod["metadata"]["annotations"]["cni.projectcalico.org/podIP"];
            assert!(address.is_null() || address == "", "pod {name} still shows {address}");
        }
    }
}

fn unused_ranges() -> Value {
    static COUNT: AtomicU16 = AtomicU16::new(0);
    let [high, low] = COUNT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    ranges([&format!("10.{high}.{low}.0/24"), &format!("fd00:1:{high}:{low}::/64")])
}
