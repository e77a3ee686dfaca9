//! This node's Pods, and every Namespace, with the little that an ADD reads of them.

use std::cell::{Ref, RefCell};
use std::convert::Infallible;
use std::rc::Rc;

use futures_util::StreamExt;
use serde::Deserialize;
use tortie_bookkeeping::ANNOTATION_PREFIX;
use tortie_bookkeeping::objects::{MIRROR_ANNOTATION, Metadata, Namespace, Object, Pod, PodSpec, PodStatus};
use tortie_datastore::kubernetes::{ApiPath, ObjectName};
use tortie_datastore::{Event, Mirror};
use tortie_ipam::PodName;

use crate::agent::Agent;

#[derive(Default)]
pub struct Workloads {
    pods: RefCell<Mirror<ObjectName, Rc<Pod>>>,
    namespaces: RefCell<Mirror<ObjectName, Rc<Namespace>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    host_network: bool,
    #[serde(flatten)]
    rest: PodSpec,
}

impl Workloads {
    /// Those that need an address, or have one.
    pub fn pods(&self) -> Ref<'_, Mirror<ObjectName, Rc<Pod>>> {
        self.pods.borrow()
    }

    /// Not another Pod of the same name, if the runtime has said which.
    pub fn pod(&self, PodName { namespace, name }: &PodName, uid: Option<&str>) -> Option<Rc<Pod>> {
        let found = self.pods().get(&ObjectName { namespace: namespace.clone(), name: name.clone() }).cloned();
        found.filter(|pod| uid.is_none_or(|uid| uid == pod.metadata.runtime_uid()))
    }

    pub fn namespace(&self, name: &str) -> Option<Rc<Namespace>> {
        self.namespaces.borrow().get(&ObjectName { namespace: String::new(), name: name.to_owned() }).cloned()
    }

    /// Whether the API server was in touch and is known to be so no longer.
    pub fn is_cut_off(&self) -> bool {
        self.pods().is_synced() && self.pods().stale_since().is_some()
    }

    /// The Pods whose first ADD is yet to come.
    pub fn pending(&self, agent: &Agent) -> Vec<Rc<Pod>> {
        let live = agent.pods.live().unwrap_or_default();
        let mut served = agent.reserve.grants.pods();
        served.extend(live.values().filter_map(|record| record.holder.pod.clone()));
        let served: std::collections::BTreeSet<(&str, &str)> =
            served.iter().map(|it| (&*it.namespace, &*it.name)).collect();
        let is_served = |name: &ObjectName| served.contains(&(&*name.namespace, &*name.name));
        self.pods()
            .iter()
            .filter(|(name, pod)| is_unaddressed(pod) && !is_served(name))
            .map(|(_, pod)| pod.clone())
            .collect()
    }
}

pub fn is_unaddressed(pod: &Pod) -> bool {
    pod.status.pod_ips.is_empty()
}

pub fn version_of(metadata: &Metadata) -> u64 {
    metadata.resource_version.parse().unwrap_or_default()
}

fn trimmed(mut metadata: Metadata) -> Metadata {
    metadata.annotations.retain(|key, _| key.starts_with(ANNOTATION_PREFIX) || key == MIRROR_ANNOTATION);
    metadata
}

fn networked(Object { metadata, spec, status }: Object<Spec, PodStatus>) -> Option<Rc<Pod>> {
    let has_finished = matches!(status.phase.as_str(), "Succeeded" | "Failed");
    (!spec.host_network && !has_finished).then(|| Rc::new(Pod { metadata: trimmed(metadata), spec: spec.rest, status }))
}

pub async fn follow(agent: &Agent) -> Infallible {
    let Some(api) = &agent.api else { return std::future::pending().await };
    let (reserve, here) = (&agent.reserve, format!("spec.nodeName={}", agent.name));
    let mut pods = api.watch(ApiPath::new(["api", "v1", "pods"]).with_query("fieldSelector", &here));
    let mut namespaces = api.watch(ApiPath::new(["api", "v1", "namespaces"]));
    loop {
        tokio::select! {
            Some(event) = pods.next() => {
                if matches!(event, Event::Listed) {
                    // After a restore, the versions that were read before may never come again.
                    reserve.lookahead.forget_all();
                }
                reserve.workloads.pods.borrow_mut().apply(event.filter_map(|_, pod| networked(pod)));
                reserve.lookahead.changed.notify_one();
                reserve.stock.changed.notify_one();
            }
            Some(event) = namespaces.next(), if reserve.size > 0 => {
                let trim = |_: &ObjectName, it: Namespace| Some(Rc::new(Namespace { metadata: trimmed(it.metadata), ..it }));
                reserve.workloads.namespaces.borrow_mut().apply(event.filter_map(trim));
            }
        }
        reserve.progress.send_replace(());
    }
}
