//! The objects that tell Felix of an interface. Pure.

use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde_json::{Value, json};
use tortie_attachments::Record;
use tortie_datastore::Key;
use tortie_datastore::model::{Endpoint, EndpointPort, EndpointSpec, IpNat, Labels, Profile, ProfileSpec};
use tortie_ipam::Holder;

use super::objects::{Pod, Port};
use crate::annotations::{self, PREFIX, Wishes};
use crate::cni::Mac;
use crate::config::Policy;
use crate::error::Result;

const LONGEST_LABEL_VALUE: usize = 62;

/// An attachment, as others are told of it.
pub struct Publication<'a> {
    pub record: &'a Record,
    pub mac: Mac,
    pub pod: Option<&'a Pod>,
    pub wishes: &'a Wishes,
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

pub(super) fn key(record: &Record) -> Key {
    let (namespace, name) = namespace_and_name(record);
    Key::Endpoint { namespace, name }
}

/// What Felix applies to a network with no policy: pods accept anything, other containers only their own network.
pub(super) fn profile(holder: &Holder) -> Profile {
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

pub(super) fn annotation_patch(annotations: &[(&str, &str)], preconditions: Value) -> Value {
    let mut metadata = preconditions;
    metadata["annotations"] = annotations.iter().map(|(name, value)| (format!("{PREFIX}{name}"), *value)).collect();
    json!({ "metadata": metadata })
}

impl Publication<'_> {
    pub(super) fn networks(&self) -> Vec<String> {
        self.record.addresses.iter().map(|address| IpNetwork::from(*address).to_string()).collect()
    }

    pub(super) fn floating_ips(&self) -> Result<Vec<IpNat>> {
        let pair = |floating: &IpAddr| {
            let own = self.record.addresses.iter().find(|own| own.is_ipv4() == floating.is_ipv4());
            let lacking = || {
                annotations::invalid("floatingIPs", format!("the pod has no address of {floating}'s family; remove it"))
            };
            Ok(IpNat { internal_ip: own.ok_or_else(lacking)?.to_string(), external_ip: floating.to_string() })
        };
        self.wishes.floating_ips.iter().map(pair).collect()
    }

    /// The endpoint, keeping the identity and the unknown fields of the one that it replaces.
    pub(super) fn endpoint(&self, policy: Policy, older: Option<Endpoint>) -> Result<Endpoint> {
        let (holder, (namespace, name)) = (&self.record.holder, namespace_and_name(self.record));
        let mut endpoint = older.unwrap_or_else(|| Endpoint::new(&name, EndpointSpec::default()));
        let pod = self.pod.filter(|_| policy == Policy::Kubernetes);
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
            ip_nats: self.floating_ips()?,
            profiles,
            interface_name: self.record.host_link.as_ref().map(|link| link.name.clone()).unwrap_or_default(),
            mac: self.mac.to_string(),
            ports: containers.flat_map(|container| &container.ports).filter_map(endpoint_port).collect(),
            allow_spoofed_source_prefixes: self.wishes.source_prefixes.iter().map(ToString::to_string).collect(),
            other: endpoint.spec.other,
        };
        Ok(endpoint)
    }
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
