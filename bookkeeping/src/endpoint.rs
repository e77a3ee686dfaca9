//! The objects that tell Felix of an interface. Pure.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde_json::{Value, json};
use tortie_attachments::{EndpointFacts, Record};
use tortie_datastore::Key;
use tortie_datastore::model::{Endpoint, EndpointPort, EndpointSpec, IpNat, Labels, Profile, ProfileSpec};
use tortie_ipam::Holder;

use crate::objects::{Pod, Port};

pub const ANNOTATION_PREFIX: &str = "cni.projectcalico.org/";
const LONGEST_LABEL_VALUE: usize = 62;

/// An attachment, as others are told of it.
pub struct Publication<'a> {
    pub record: &'a Record,
    pub facts: &'a EndpointFacts,
    pub pod: Option<&'a Pod>,
}

fn orchestrator(holder: &Holder) -> &'static str {
    if holder.pod.is_some() { "k8s" } else { "cni" }
}

fn namespace_and_name(record: &Record) -> (String, String) {
    let holder = &record.holder;
    let (namespace, workload) = match &holder.pod {
        Some(pod) => (pod.namespace.as_str(), &pod.name),
        None => (record.endpoint_namespace.as_deref().unwrap_or("default"), &holder.container_id),
    };
    let parts = [holder.node.as_str(), orchestrator(holder), workload, &holder.interface];
    (namespace.to_owned(), parts.map(|part| part.replace('-', "--")).join("-"))
}

pub fn key(record: &Record) -> Key {
    let (namespace, name) = namespace_and_name(record);
    Key::Endpoint { namespace, name }
}

/// What Felix applies to a network with no policy: pods accept anything, other containers only their own network.
pub(crate) fn profile(holder: &Holder) -> Profile {
    let (network, allow) = (&holder.network, json!({ "action": "Allow" }));
    let from_own = json!({ "action": "Allow", "source": { "selector": format!("has({network})") } });
    let spec = ProfileSpec {
        ingress: vec![if holder.pod.is_some() { allow.clone() } else { from_own }],
        egress: vec![allow],
        labels_to_apply: [(network.clone(), String::new())].into(),
        ..ProfileSpec::default()
    };
    Profile::new(network, spec)
}

pub(crate) fn annotation_patch(annotations: &[(&str, &str)], preconditions: Value) -> Value {
    let mut metadata = preconditions;
    metadata["annotations"] =
        annotations.iter().map(|(name, value)| (format!("{ANNOTATION_PREFIX}{name}"), *value)).collect();
    json!({ "metadata": metadata })
}

impl Publication<'_> {
    pub(crate) fn networks(&self) -> Vec<String> {
        self.record.addresses.iter().map(|address| IpNetwork::from(*address).to_string()).collect()
    }

    /// The endpoint, keeping the identity and the unknown fields of the one that it replaces.
    pub(crate) fn endpoint(&self, older: Option<Endpoint>) -> Endpoint {
        let (holder, (namespace, name)) = (&self.record.holder, namespace_and_name(self.record));
        let mut endpoint = older.unwrap_or_else(|| Endpoint::new(&name, EndpointSpec::default()));
        let pod = self.pod.filter(|_| self.facts.describes_pod);
        let account = pod.map(|pod| pod.spec.service_account_name.clone()).unwrap_or_default();
        let containers = pod.iter().flat_map(|pod| pod.spec.containers.iter().chain(&pod.spec.init_containers));
        let profiles = match pod {
            Some(_) if account.is_empty() => vec![format!("kns.{namespace}")],
            Some(_) => vec![format!("kns.{namespace}"), format!("ksa.{namespace}.{account}")],
            None => vec![holder.network.clone()],
        };
        let mut labels: Labels = pod.map(|pod| pod.metadata.labels.clone()).unwrap_or_default();
        labels.insert("projectcalico.org/namespace".to_owned(), namespace.clone());
        labels.insert("projectcalico.org/orchestrator".to_owned(), orchestrator(holder).to_owned());
        labels.remove("projectcalico.org/serviceaccount");
        if (1..=LONGEST_LABEL_VALUE).contains(&account.len()) {
            labels.insert("projectcalico.org/serviceaccount".to_owned(), account.clone());
        }
        endpoint.metadata.labels = labels;
        endpoint.metadata.namespace = Some(namespace);
        endpoint.metadata.generate_name = pod.and_then(|pod| pod.metadata.generate_name.clone());
        endpoint.spec = EndpointSpec {
            orchestrator: orchestrator(holder).to_owned(),
            node: holder.node.clone(),
            container_id: holder.container_id.clone(),
            pod: holder.pod.as_ref().map(|pod| pod.name.clone()).unwrap_or_default(),
            endpoint: holder.interface.clone(),
            service_account_name: account,
            ip_networks: self.networks(),
            ip_nats: self.facts.floating_ips.iter().map(ip_nat).collect(),
            profiles,
            interface_name: self.record.host_link.as_ref().map(|link| link.name.clone()).unwrap_or_default(),
            mac: self.facts.mac.clone(),
            ports: containers.flat_map(|container| &container.ports).filter_map(endpoint_port).collect(),
            allow_spoofed_source_prefixes: self.facts.source_prefixes.iter().map(ToString::to_string).collect(),
            other: endpoint.spec.other,
        };
        endpoint
    }
}

fn ip_nat((own, floating): &(IpAddr, IpAddr)) -> IpNat {
    IpNat { internal_ip: own.to_string(), external_ip: floating.to_string() }
}

fn endpoint_port(port: &Port) -> Option<EndpointPort> {
    (!port.name.is_empty() || port.host_port != 0).then(|| EndpointPort {
        name: port.name.clone(),
        protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
        port: port.container_port,
        host_port: port.host_port,
        host_ip: port.host_ip.clone(),
    })
}
