//! All that an ADD reads before it takes an address, in one round trip.

use std::time::Duration;

use futures_util::try_join;
use ipnetwork::IpNetwork;
use tokio::time::{Instant, sleep};
use tortie_bookkeeping::Error as BookkeepingError;
use tortie_bookkeeping::objects::{Namespace, Node, Pod};
use tortie_datastore::kubernetes::ApiPath;
use tortie_datastore::model::{self, Labels};
use tortie_datastore::{Error as StoreError, Key};
use tortie_ipam::{Family, Holder, PodName, Survey, parse_cidr};

use super::{Cluster, policy_needs_api};
use crate::annotations::Wishes;
use crate::config::{Config, Policy};
use crate::error::{Error, Result};

const LOCKED_PAUSE: Duration = Duration::from_millis(200);

pub struct Facts {
    /// Absent where the IPAM is delegated.
    pub survey: Option<Survey>,
    pub pod: Option<Pod>,
    namespace: Namespace,
    node_name: String,
    pod_cidrs: Vec<IpNetwork>,
}

impl Cluster {
    /// Waits up to `patience` for a locked datastore.
    pub async fn facts(&self, holder: &Holder, own_ipam: bool, pod_cidrs: bool, patience: Duration) -> Result<Facts> {
        let node_name = self.config.node.kubernetes_name.as_ref().unwrap_or(&holder.node).clone();
        let (survey, (pod, namespace), pod_cidrs) = try_join!(
            self.survey_when_unlocked(own_ipam.then_some(&holder.node), Instant::now() + patience),
            self.pod_and_namespace(holder.pod.as_ref()),
            self.pod_cidrs(pod_cidrs.then_some(&node_name)),
        )?;
        if let Some((pod, name)) = pod.as_ref().zip(holder.pod.as_ref()) {
            self.check_node_name(&holder.node, name, &pod.spec.node_name).await?;
        }
        Ok(Facts { survey, pod, namespace: namespace.unwrap_or_default(), node_name, pod_cidrs })
    }

    async fn survey_when_unlocked(&self, node: Option<&String>, deadline: Instant) -> Result<Option<Survey>> {
        let Ok(store) = self.ledger.store() else { return Ok(None) };
        loop {
            let outcome = match node {
                Some(node) => {
                    let survey = Survey::read(store, node).await?;
                    BookkeepingError::unless_open(survey.standing()).map(|()| Some(survey))
                }
                None => self.ledger.check_unlocked().await.map(|()| None),
            };
            if !matches!(outcome, Err(BookkeepingError::Locked)) || Instant::now() + LOCKED_PAUSE >= deadline {
                return Ok(outcome?);
            }
            sleep(LOCKED_PAUSE).await;
        }
    }

    async fn pod_and_namespace(&self, name: Option<&PodName>) -> Result<(Option<Pod>, Option<Namespace>)> {
        let Some(name) = name else { return Ok((None, None)) };
        let required = self.config.policy == Policy::Kubernetes;
        if required && self.ledger.api.is_none() {
            return Err(policy_needs_api());
        }
        let read = async {
            let Some(api) = self.ledger.api()? else { return Ok((None, None)) };
            let (pod, namespace) = (ApiPath::pod(&name.namespace, &name.name), ApiPath::namespace(&name.namespace));
            try_join!(api.get::<Pod>(&pod), api.get::<Namespace>(&namespace))
        };
        match read.await {
            Ok((None, _) | (_, None)) if required => Err(Error::TryLater(format!(
                "Kubernetes has no pod {name}; it was deleted, or the kubeconfig is for another cluster"
            ))),
            Err(error) if !required && !self.ledger.is_kubernetes() => {
                log::warn!("going on without pod {name}: {error}");
                Ok((None, None))
            }
            found => Ok(found?),
        }
    }

    async fn pod_cidrs(&self, node: Option<&String>) -> Result<Vec<IpNetwork>> {
        let Some(name) = node else { return Ok(Vec::new()) };
        let api = self
            .ledger
            .api()?
            .ok_or_else(|| Error::Config("usePodCidr needs the API server; set kubernetes.kubeconfig".to_owned()))?;
        let Some(node) = api.get::<Node>(&ApiPath::node(name)).await? else {
            return Err(Error::TryLater(format!(
                "usePodCidr needs Node {name:?}, which Kubernetes lacks; check nodename"
            )));
        };
        Ok(node.spec.pod_cidrs.iter().chain(&node.spec.pod_cidr).filter_map(|cidr| parse_cidr(cidr)).collect())
    }

    /// An address booked under another name would be routed to no node, and collected as a leak while it is live.
    async fn check_node_name(&self, ours: &str, pod: &PodName, theirs: &str) -> Result<()> {
        if theirs.is_empty()
            || theirs == ours
            || self.ledger.datastore.is_none()
            || self.is_linked(ours, theirs).await?
        {
            return Ok(());
        }
        Err(Error::Config(format!(
            "this node is called {ours:?} here, but Kubernetes has pod {pod} on {theirs:?}; set nodename to {theirs:?}"
        )))
    }

    async fn is_linked(&self, ours: &str, theirs: &str) -> Result<bool, StoreError> {
        let Some(store) = self.ledger.endpoint_store() else { return Ok(false) };
        let references =
            store.get::<model::Node>(&Key::Node(ours.to_owned())).await?.map(|node| node.value.spec.orch_refs);
        Ok(references
            .iter()
            .flatten()
            .any(|reference| reference.orchestrator == "k8s" && reference.node_name == theirs))
    }
}

impl Facts {
    pub fn namespace_labels(&self) -> &Labels {
        &self.namespace.metadata.labels
    }

    pub fn pod_cidr(&self, family: Family) -> Result<IpNetwork> {
        pod_cidr(&self.pod_cidrs, family, &self.node_name)
    }

    pub fn wishes(&self, config: &Config, is_primary: bool) -> Result<Wishes> {
        let Some(pod) = &self.pod else { return Ok(Wishes::default()) };
        Wishes::under(config, &pod.metadata.annotations, &self.namespace.metadata.annotations, is_primary)
    }
}

pub fn pod_cidr(pod_cidrs: &[IpNetwork], family: Family, node: &str) -> Result<IpNetwork> {
    pod_cidrs.iter().copied().find(|cidr| Family::of(cidr.ip()) == family).ok_or_else(|| {
        let fix = "run kube-controller-manager with --allocate-node-cidrs and a --cluster-cidr of that family";
        Error::TryLater(format!("Node {node:?} has no {family} pod CIDR in spec.podCIDRs; {fix}"))
    })
}
