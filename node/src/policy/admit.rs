//! Holds an ADD until the pod's policy is in the kernel.
//!
//! A watch can lag without knowing it. So the API server is asked what the pod, its namespace and the namespace's
//! policies are now, and the ADD waits until the rules in force were made from those versions or later ones.
//! For a pod from the reserve, that is asked when the Pod arrives on the node.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::try_join;
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use tortie_attachments::Record;
use tortie_datastore::Error as StoreError;
use tortie_datastore::kubernetes::{Api, ApiPath};
use tortie_policy::{Attachment, Id, Pod, World};

use super::enforcer::Enforcer;
use super::{Mode, Policy, ipvs, local};
use crate::agent::Agent;
use crate::error::Error;

const PATIENCE: Duration = Duration::from_secs(10);
/// An audit must not hold pods up.
const AUDIT_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Host(#[from] Error),
    #[error("the pod's policy cannot be read: {0}")]
    Api(#[from] StoreError),
    #[error("Kubernetes has no pod {0} with this uid, so it has no policy; it was deleted, and nothing need be done")]
    Gone(Id),
    #[error(
        "Kubernetes has pod {pod} on {theirs:?} and the agent is on {ours:?}; set the agent's NODENAME to {theirs:?}"
    )]
    Elsewhere { pod: Id, theirs: String, ours: String },
    #[error("the pod's policy is not in force yet, as {0}; see the agent's /readyz, and try again")]
    Late(&'static str),
}

/// The resource versions of a namespace and its policies, as the API server had them. The default asks for nothing.
#[derive(Default)]
pub struct Surroundings {
    pub namespace: u64,
    policies: BTreeMap<String, u64>,
    policy_list: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Versioned {
    metadata: Metadata,
    items: Option<Vec<Versioned>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
}

impl Versioned {
    fn version(&self) -> u64 {
        self.metadata.resource_version.parse().unwrap_or_default()
    }
}

impl Policy {
    pub async fn admit(&self, agent: &Agent, record: &Record) -> Result<(), Refusal> {
        let Some((api, attachment)) = agent.api.as_ref().zip(local::attachment(record)) else { return Ok(()) };
        let hold = async |deadline: Instant| {
            let read = async {
                let Some(id) = &attachment.pod else { return Ok(Default::default()) };
                let _turn = self.reads.acquire().await;
                self.read_latest(api, &agent.name, id, attachment.uid.as_deref()).await
            };
            let late = |_| Refusal::Late("the API server does not answer");
            let (pod, surroundings) = timeout_at(deadline, read).await.map_err(late)??;
            self.wait_for_rules(&attachment, pod, &surroundings, deadline).await
        };
        self.as_the_mode_says(hold).await
    }

    /// For a link that is [expected](Self::expect), by versions that were read beforehand.
    pub async fn admit_expected(&self, record: &Record, pod: u64, read: Option<&Surroundings>) -> Result<(), Refusal> {
        let (Some(attachment), unread) = (local::attachment(record), Surroundings::default()) else { return Ok(()) };
        self.as_the_mode_says(async |deadline| {
            self.wait_for_rules(&attachment, pod, read.unwrap_or(&unread), deadline).await
        })
        .await
    }

    /// `None` if there is no such namespace.
    pub async fn surroundings(&self, api: &Api, namespace: &str) -> Result<Option<Surroundings>, StoreError> {
        let policies = async {
            let path = ApiPath::new(["apis", "networking.k8s.io", "v1", "namespaces", namespace, "networkpolicies"]);
            if self.is_off() { Ok(Some(Versioned::default())) } else { api.get::<Versioned>(&path).await }
        };
        let path = ApiPath::namespace(namespace);
        let (namespace, list) = try_join!(api.get::<Versioned>(&path), policies)?;
        Ok(namespace.zip(list).map(|(namespace, list)| Surroundings {
            namespace: namespace.version(),
            policies: list.items.iter().flatten().map(|item| (item.metadata.name.clone(), item.version())).collect(),
            policy_list: list.version(),
        }))
    }

    async fn as_the_mode_says(&self, hold: impl AsyncFnOnce(Instant) -> Result<(), Refusal>) -> Result<(), Refusal> {
        match self.mode {
            Mode::Off => {}
            Mode::Audit => {
                let outcome = hold(Instant::now() + AUDIT_PATIENCE).await;
                outcome.unwrap_or_else(|refusal| log::info!("audit: would refuse an ADD: {refusal}"));
            }
            Mode::Enforce => {
                ipvs::check()?;
                hold(Instant::now() + PATIENCE).await?;
            }
        }
        Ok(())
    }

    async fn read_latest(
        &self,
        api: &Api,
        node: &str,
        id: &Id,
        uid: Option<&str>,
    ) -> Result<(u64, Surroundings), Refusal> {
        let path = ApiPath::pod(&id.namespace, &id.name);
        let (pod, surroundings) = try_join!(api.get::<Pod>(&path), self.surroundings(api, &id.namespace))?;
        let pod = pod.filter(|pod| !pod.finished && uid.is_none_or(|uid| pod.has_uid(uid)));
        let (pod, surroundings) = pod.zip(surroundings).ok_or_else(|| Refusal::Gone(id.clone()))?;
        if *pod.node != *node {
            return Err(Refusal::Elsewhere { pod: pod.id, theirs: pod.node.to_string(), ours: node.to_owned() });
        }
        Ok((pod.version, surroundings))
    }

    async fn wait_for_rules(
        &self,
        attachment: &Attachment,
        pod: u64,
        read: &Surroundings,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        let mut progress = self.progress.subscribe();
        loop {
            let lack = self.with_enforcer(|enforcer| lack(enforcer, attachment, pod, read));
            let Some(lack) = lack.unwrap_or(Some("the agent is starting")) else { return Ok(()) };
            if timeout_at(deadline, progress.changed()).await.is_err() {
                return Err(Refusal::Late(lack));
            }
        }
    }
}

/// What the ADD must still wait for.
fn lack(enforcer: &Enforcer, attachment: &Attachment, pod_version: u64, latest: &Surroundings) -> Option<&'static str> {
    let planner = &enforcer.planner;
    if !enforcer.is_in_force {
        return Some("the agent has not read the cluster, or cannot write its rules");
    }
    if !planner.has_attachment(attachment) {
        return Some("the agent has no record of the pod's link");
    }
    let id = attachment.pod.as_ref()?;
    let is_current = planner.pod_of(attachment).is_some_and(|pod| pod.version >= pod_version)
        && planner.world().namespace(&id.namespace).is_some_and(|namespace| namespace.version >= latest.namespace)
        && latest.has_policies_in(planner.world(), &id.namespace, enforcer.policies.version);
    (!is_current).then_some("the agent's watches lag behind the API server")
}

impl Surroundings {
    /// `watched` is how far the watch of all policies has come. Beyond the list, a policy that it lacks was deleted.
    fn has_policies_in(&self, world: &World, namespace: &str, watched: u64) -> bool {
        let is_known = |(name, version): (&String, &u64)| {
            world.policy(&Id::new(namespace, name)).is_some_and(|policy| policy.version >= *version)
        };
        watched >= self.policy_list
            || (self.policies.iter().all(is_known)
                && world.policies_in(namespace).all(|policy| self.policies.contains_key(&*policy.id.name)))
    }
}
