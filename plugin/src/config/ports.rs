//! The `portMappings` capability.

use std::collections::BTreeMap;
use std::net::IpAddr;

use tortie_attachments::{PortMapping, Protocol};

use super::document::{Document, Section};
use crate::error::Result;
use crate::persona::{Dialect, Persona, Role};

/// The hostPorts that are ours to serve.
pub fn port_mappings(document: &Document, persona: Persona, requires_agent: bool) -> Result<Vec<PortMapping>> {
    let root = document.root();
    // Calico's plugin ignores them, so a config written for it has left them to portmap.
    let is_for_calico = persona.dialect == Dialect::Calico && !requires_agent;
    // A runtime may strip `capabilities`, and then sends only what they named.
    let is_declined = root.value("capabilities")?.is_some() && !has_capability(&root)?;
    if persona.role != Role::Interface || is_for_calico || is_declined {
        return Ok(Vec::new());
    }
    let (runtime, mut mappings) = (root.section("runtimeConfig")?, BTreeMap::new());
    for (index, item) in runtime.array("portMappings")?.iter().enumerate() {
        let item = runtime.element(&format!("portMappings[{index}]"), item)?;
        let Some(mapping) = mapping(&item)? else { continue };
        let earlier = mappings.insert((mapping.host_port, mapping.protocol, mapping.host_ip), mapping);
        if let Some(PortMapping { host_port, container_port, .. }) = earlier.filter(|earlier| *earlier != mapping) {
            return Err(item.invalid("hostPort", format!("{host_port} already leads to {container_port}; keep one")));
        }
    }
    Ok(mappings.into_values().collect())
}

/// Whether an entry of a config asks the runtime for the pod's hostPorts.
pub fn takes_port_mappings(entry: &Document) -> bool {
    has_capability(&entry.root()).unwrap_or(false)
}

fn has_capability(root: &Section<'_>) -> Result<bool> {
    root.section("capabilities")?.is_on("portMappings")
}

/// Some runtimes list a container's other ports too, with no hostPort.
fn mapping(item: &Section<'_>) -> Result<Option<PortMapping>> {
    let port = |key: &str| Ok::<_, crate::error::Error>(item.number(key, 1, u16::MAX.into())?.map(|port| port as u16));
    let Some(host_port) = port("hostPort")? else { return Ok(None) };
    let container_port = port("containerPort")?
        .ok_or_else(|| item.invalid("containerPort", "is missing; set it between 1 and 65535"))?;
    let protocol = |text: String| {
        let known = Protocol::ALL.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(&text));
        known.ok_or_else(|| item.invalid("protocol", format!("is {text:?}; use tcp, udp or sctp")))
    };
    let address = |text: String| {
        let parsed = text.parse().ok().map(|address: IpAddr| address.to_canonical());
        let usable = parsed.filter(|address| !address.is_multicast());
        usable.ok_or_else(|| item.invalid("hostIP", format!("is {text:?}; give one of the node's addresses, or none")))
    };
    Ok(Some(PortMapping {
        host_ip: item.text("hostIP")?.map(address).transpose()?,
        host_port,
        container_port,
        protocol: item.text("protocol")?.map_or(Ok(Protocol::Tcp), protocol)?,
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(name: &str, capabilities: Value, mappings: Value) -> Result<Vec<PortMapping>> {
        let config = json!({"capabilities": capabilities, "runtimeConfig": {"portMappings": mappings}}).to_string();
        port_mappings(&Document::read(config.as_bytes())?, Persona::named(name), false)
    }

    #[test]
    fn every_runtimes_spelling_gives_one_mapping() {
        let spellings = json!([
            {"HostPort": 8080, "ContainerPort": 80, "Protocol": "TCP", "HostIP": ""},
            {"hostPort": "8080", "containerPort": 80},
            {"hostPort": 0, "containerPort": 81, "protocol": "udp"},
        ]);
        let expected = PortMapping { host_ip: None, host_port: 8080, container_port: 80, protocol: Protocol::Tcp };
        assert_eq!(parse("tortie", Value::Null, spellings).unwrap(), [expected]);
    }

    #[test]
    fn mappings_that_are_meant_for_portmap_are_left_to_it() {
        let count =
            |name, capabilities| parse(name, capabilities, json!([{"hostPort": 1, "containerPort": 2}])).unwrap().len();
        assert_eq!(count("tortie", json!({"portMappings": true})), 1);
        assert_eq!(count("tortie", json!({"portMappings": false})), 0);
        assert_eq!(count("tortie", json!({"ips": true})), 0);
        assert_eq!(count("tortie-ipam", json!({"portMappings": true})), 0);
        assert_eq!(count("calico", json!({"portMappings": true})), 0);
    }

    #[test]
    fn a_bad_mapping_is_refused_by_name() {
        for (second, key) in [
            (json!({"hostPort": 65536, "containerPort": 80}), "hostPort"),
            (json!({"hostPort": 1, "containerPort": 3}), "hostPort"),
            (json!({"hostPort": 80}), "containerPort"),
            (json!({"hostPort": 80, "containerPort": 80, "protocol": "icmp"}), "protocol"),
            (json!({"hostPort": 80, "containerPort": 80, "hostIP": "node-a"}), "hostIP"),
        ] {
            let error = parse("tortie", Value::Null, json!([{"hostPort": 1, "containerPort": 2}, second])).unwrap_err();
            assert!(error.to_string().starts_with(&format!("runtimeConfig.portMappings[1].{key} ")), "{error}");
        }
    }
}
