//! The cluster's pods and nodes, cut down to what concerns addresses. They are read as protobuf, a page at a time.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use prost::Message;
use prost::bytes::Bytes;
use tortie_bookkeeping::ANNOTATION_PREFIX;
use tortie_datastore::kubernetes::ApiPath;
use tortie_datastore::model::Labels;
use tortie_ipam::parse_cidr;

use super::Cluster;
use crate::error::{Error, Result};
use crate::output::Progress;

const OBJECTS_A_PAGE: &str = "500";
const MAGIC: &[u8] = b"k8s\0";

/// A pod that is not on the host's network.
#[derive(Clone, Debug, Default)]
pub struct PodFacts {
    pub node: String,
    /// As its status has them, which may lag.
    pub addresses: Vec<IpAddr>,
    pub has_finished: bool,
    pub is_terminating: bool,
}

impl PodFacts {
    /// A status keeps its addresses after the sandbox has given them up.
    pub fn addresses_in_use(&self) -> &[IpAddr] {
        if self.has_finished || self.is_terminating { &[] } else { &self.addresses }
    }
}

#[derive(Clone, Debug, Default)]
pub struct NodeFacts {
    pub pod_cidrs: Vec<IpNetwork>,
    pub boot_id: String,
    /// When the kubelet last reported, in seconds of the node's own clock.
    pub reported_at: i64,
}

impl Cluster {
    /// Visits every pod, with its `namespace/name`.
    pub async fn each_pod(&self, mut visit: impl FnMut(String, PodFacts)) -> Result<()> {
        let pods = ApiPath::new(["api", "v1", "pods"]);
        self.each(pods, |pod: Pod| pod.facts().into_iter().for_each(|(name, facts)| visit(name, facts))).await
    }

    /// The same, with the annotations that the plugin has written, less their prefix.
    pub async fn each_annotated_pod(
        &self,
        namespace: Option<&str>,
        mut visit: impl FnMut(String, PodFacts, Labels),
    ) -> Result<()> {
        let within = namespace.into_iter().flat_map(|name| ["namespaces", name]);
        let pods = ApiPath::new(["api", "v1"].into_iter().chain(within).chain(["pods"]));
        self.each(pods, |mut pod: Pod| {
            let all = std::mem::take(&mut pod.metadata.annotations).into_iter();
            let pairs = all.filter_map(|bytes| Pair::decode(bytes).ok());
            let ours = pairs.filter_map(|pair| Some((pair.name.strip_prefix(ANNOTATION_PREFIX)?.into(), pair.value)));
            if let Some((name, facts)) = pod.facts() {
                visit(name, facts, ours.collect());
            }
        })
        .await
    }

    /// By `namespace/name`.
    pub async fn pod_facts(&self, name: &str) -> Result<Option<PodFacts>> {
        let (namespace, name) = name.split_once('/').unwrap_or_default();
        let pod: Option<Pod> = self.read(&ApiPath::pod(namespace, name)).await?;
        Ok(pod.and_then(Pod::facts).map(|(_, facts)| facts))
    }

    pub async fn node_facts(&self) -> Result<BTreeMap<String, NodeFacts>> {
        let mut nodes = BTreeMap::new();
        self.each(ApiPath::new(["api", "v1", "nodes"]), |node: Node| nodes.extend([node.facts()])).await?;
        Ok(nodes)
    }

    /// The server prepares the next page while this one is looked through.
    async fn each<T: Message + Default>(&self, collection: ApiPath, mut visit: impl FnMut(T)) -> Result<()> {
        let first = collection.with_query("limit", OBJECTS_A_PAGE);
        let ask = |path: ApiPath| {
            let cluster = self.clone();
            tokio::spawn(async move { cluster.read::<List>(&path).await })
        };
        let (progress, mut asked) = (Progress::start("Reading from Kubernetes", None), Some(ask(first.clone())));
        while let Some(answer) = asked {
            let page = answer.await.map_err(|_| self.garbled())??.ok_or_else(|| self.garbled())?;
            progress.advance(page.items.len());
            let token = page.metadata.token;
            asked = (!token.is_empty()).then(|| ask(first.clone().with_query("continue", &token)));
            tokio::task::yield_now().await;
            for item in page.items {
                visit(T::decode(item).map_err(|_| self.garbled())?);
            }
        }
        Ok(())
    }

    async fn read<T: Message + Default>(&self, path: &ApiPath) -> Result<Option<T>> {
        let Some(body) = self.api.get_protobuf(path).await?.map(Bytes::from) else { return Ok(None) };
        let envelope = body.starts_with(MAGIC).then(|| Envelope::decode(body.slice(MAGIC.len()..)).ok()).flatten();
        envelope.and_then(|envelope| T::decode(envelope.object).ok()).map(Some).ok_or_else(|| self.garbled())
    }

    fn garbled(&self) -> Error {
        Error::Access(format!("{} does not answer as a Kubernetes API does; check the kubeconfig", self.api.server()))
    }
}

impl Pod {
    fn facts(self) -> Option<(String, PodFacts)> {
        let Self { metadata, spec, status } = self;
        let facts = PodFacts {
            node: spec.node,
            addresses: status.addresses.iter().filter_map(|address| address.text.parse().ok()).collect(),
            has_finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            is_terminating: metadata.deleted_at.is_some(),
        };
        (!spec.host_network).then(|| ([metadata.namespace, metadata.name].join("/"), facts))
    }
}

impl Node {
    fn facts(self) -> (String, NodeFacts) {
        let Self { metadata, spec, status } = self;
        let ready = status.conditions.iter().find(|condition| condition.kind == "Ready");
        let facts = NodeFacts {
            pod_cidrs: spec.pod_cidrs.iter().filter_map(|cidr| parse_cidr(cidr)).collect(),
            boot_id: status.system.boot_id,
            reported_at: ready.map_or(0, |condition| condition.heartbeat.seconds),
        };
        (metadata.name, facts)
    }
}

/// Declares the fields that we read of a message. The tags are those of Kubernetes' `generated.proto` files.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = [$($attribute:tt)*]),* })*) => {$(
        #[derive(Message)]
        struct $name { $(#[prost($($attribute)*)] $field: $type),* }
    )*};
}

messages! {
    Envelope { object: Bytes = [bytes = "bytes", tag = "2"] }
    List {
        metadata: ListMetadata = [message, required, tag = "1"],
        items: Vec<Bytes> = [bytes = "bytes", repeated, tag = "2"]
    }
    ListMetadata { token: String = [string, tag = "3"] }
    Metadata {
        name: String = [string, tag = "1"],
        namespace: String = [string, tag = "3"],
        deleted_at: Option<Time> = [message, optional, tag = "9"],
        annotations: Vec<Bytes> = [bytes = "bytes", repeated, tag = "12"]
    }
    Pair { name: String = [string, tag = "1"], value: String = [string, tag = "2"] }
    Time { seconds: i64 = [int64, tag = "1"] }
    Pod {
        metadata: Metadata = [message, required, tag = "1"],
        spec: PodSpec = [message, required, tag = "2"],
        status: PodStatus = [message, required, tag = "3"]
    }
    PodSpec { node: String = [string, tag = "10"], host_network: bool = [bool, tag = "11"] }
    PodStatus { phase: String = [string, tag = "1"], addresses: Vec<PodAddress> = [message, repeated, tag = "12"] }
    PodAddress { text: String = [string, tag = "1"] }
    Node {
        metadata: Metadata = [message, required, tag = "1"],
        spec: NodeSpec = [message, required, tag = "2"],
        status: NodeStatus = [message, required, tag = "3"]
    }
    NodeSpec { pod_cidrs: Vec<String> = [string, repeated, tag = "7"] }
    NodeStatus {
        conditions: Vec<Condition> = [message, repeated, tag = "4"],
        system: System = [message, required, tag = "7"]
    }
    Condition { kind: String = [string, tag = "1"], heartbeat: Time = [message, required, tag = "3"] }
    System { boot_id: String = [string, tag = "3"] }
}
