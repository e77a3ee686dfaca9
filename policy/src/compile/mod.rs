//! From a NetworkPolicy's `spec` to a `Policy`, with the API's defaults.

mod field;

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use serde_json::Value;

use self::field::Field;
use crate::labels::Test;
use crate::objects::Object;
use crate::{Block, Name, Namespaces, Peer, PodPeer, Policy, Port, Protocol, Rule, Selector};

const LONGEST_PORT_NAME: usize = 15;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct CompileError {
    /// Such as `spec.ingress[0].from[1].ipBlock.cidr`.
    pub field: String,
    pub problem: String,
}

impl CompileError {
    pub(crate) fn new(field: &str, problem: String) -> Self {
        Self { field: field.to_owned(), problem }
    }
}

type Result<T> = std::result::Result<T, CompileError>;

impl From<Object<Value>> for Policy {
    fn from(Object { metadata, spec, .. }: Object<Value>) -> Self {
        let spec = spec.unwrap_or_default();
        let spec = Field::root("spec", &spec);
        // Where even these cannot be read, it isolates all that it might have meant.
        let (ingress, egress) = policy_types(&spec).unwrap_or((true, true));
        let closed = Self {
            id: metadata.id(),
            version: metadata.version(),
            uid: metadata.uid.unwrap_or_default(),
            selector: readable_part(&spec.get("podSelector")),
            ingress: ingress.then(Vec::new),
            egress: egress.then(Vec::new),
            error: None,
        };
        match both_directions(&spec, &closed.id.namespace) {
            Ok((from, to)) => Self { ingress: ingress.then_some(from), egress: egress.then_some(to), ..closed },
            Err(error) => Self { error: Some(error), ..closed },
        }
    }
}

fn both_directions(spec: &Field<'_>, namespace: &Name) -> Result<(Vec<Rule>, Vec<Rule>)> {
    let [pods, _, ingress, egress] = spec.fields(["podSelector", "policyTypes", "ingress", "egress"])?;
    selector(&pods)?;
    let (has_ingress, has_egress) = policy_types(spec)?;
    let rules = |list: Field<'_>, peers: &str, counts: bool| {
        if counts { list.each(|item| rule(item, peers, namespace)) } else { Ok(Vec::new()) }
    };
    Ok((rules(ingress, "from", has_ingress)?, rules(egress, "to", has_egress)?))
}

fn policy_types(spec: &Field<'_>) -> Result<(bool, bool)> {
    let is_ingress = spec.get("policyTypes").each(|item| match item.text()? {
        "Ingress" => Ok(true),
        "Egress" => Ok(false),
        other => Err(item.error(format!("{other:?} is not Ingress or Egress"))),
    })?;
    if is_ingress.is_empty() {
        return Ok((true, !spec.get("egress").items()?.is_empty()));
    }
    Ok((is_ingress.contains(&true), is_ingress.contains(&false)))
}

fn rule(field: &Field<'_>, peers: &str, namespace: &Name) -> Result<Rule> {
    let [peers, ports] = field.fields([peers, "ports"])?;
    Ok(Rule { peers: peers.each(|item| peer(item, namespace))?, ports: ports.each(port)? })
}

fn peer(field: &Field<'_>, namespace: &Name) -> Result<Peer> {
    let [pods, namespaces, addresses] = field.fields(["podSelector", "namespaceSelector", "ipBlock"])?;
    let among = |namespaces| Ok(Peer::Pods(PodPeer { namespaces, pods: selector(&pods)? }));
    match (pods.is_set(), namespaces.is_set(), addresses.is_set()) {
        (false, false, false) => Err(field.error("needs podSelector, namespaceSelector or ipBlock; {} selects all")),
        (false, false, true) => block(&addresses).map(Peer::Block),
        (_, _, true) => Err(field.error("has ipBlock beside a selector; make them two peers")),
        (_, true, false) => among(Namespaces::Selected(selector(&namespaces)?)),
        (true, false, false) => among(Namespaces::Named(namespace.clone())),
    }
}

fn block(field: &Field<'_>) -> Result<Block> {
    let [cidr, except] = field.fields(["cidr", "except"])?;
    let cidr = network(&cidr)?;
    let except = except.each(|item| match network(item)? {
        hole if cidr.contains(hole.ip()) && hole.prefix() > cidr.prefix() => Ok(hole),
        hole => Err(item.error(format!("{hole} is not a smaller part of {cidr}"))),
    })?;
    Ok(Block { cidr, except })
}

/// The API server lets through leading zeros and IPv4-mapped addresses, which programs read in different ways.
fn network(field: &Field<'_>) -> Result<IpNetwork> {
    let text = field.text()?;
    let parse = || {
        let (address, prefix) = text.split_once('/')?;
        let address = address.parse::<IpAddr>().ok().filter(|address| *address == address.to_canonical())?;
        let written = IpNetwork::new(address, prefix.parse().ok()?).ok()?;
        IpNetwork::new(written.network(), written.prefix()).ok()
    };
    let fix = "write it like 10.0.0.0/8 or fd00::/64, with no leading zeros and no IPv4 inside IPv6";
    parse().ok_or_else(|| field.error(format!("{text:?} is not a plain CIDR; {fix}")))
}

fn port(field: &Field<'_>) -> Result<Port> {
    let [protocol, port, end] = field.fields(["protocol", "port", "endPort"])?;
    let protocol = match protocol.is_set() {
        true => protocol.text()?.parse().map_err(|error: CompileError| protocol.error(error.problem))?,
        false => Protocol::Tcp,
    };
    match port.value {
        Value::Null | Value::String(_) if end.is_set() => Err(end.error("needs a port given by number")),
        Value::Null => Ok(Port::Range { protocol, first: 0, last: u16::MAX }),
        Value::String(name) if is_port_name(name) => Ok(Port::Named { protocol, name: name.as_str().into() }),
        Value::String(name) => Err(port.error(format!("{name:?} is not a port's name; write a number without quotes"))),
        _ => {
            let first = port_number(&port)?;
            let last = if end.is_set() { port_number(&end)? } else { first };
            if last < first {
                return Err(end.error(format!("{last} is below port {first}")));
            }
            Ok(Port::Range { protocol, first, last })
        }
    }
}

fn is_port_name(name: &str) -> bool {
    name.len() <= LONGEST_PORT_NAME
        && name.bytes().any(|byte| byte.is_ascii_lowercase())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn port_number(field: &Field<'_>) -> Result<u16> {
    let number = field.value.as_u64().and_then(|number| u16::try_from(number).ok()).filter(|number| *number != 0);
    number.ok_or_else(|| field.error("must be a number from 1 to 65535"))
}

fn selector(field: &Field<'_>) -> Result<Selector> {
    let [labels, expressions] = field.fields(["matchLabels", "matchExpressions"])?;
    let labels = labels.keys()?.into_iter().map(|key| label(&labels, key)).collect::<Result<Vec<_>>>()?;
    Ok(Selector::new(labels.into_iter().chain(expressions.each(expression)?)))
}

/// Leaving a requirement out can only select more pods.
fn readable_part(field: &Field<'_>) -> Selector {
    let (labels, expressions) = (field.get("matchLabels"), field.get("matchExpressions"));
    let labels = labels.keys().unwrap_or_default().into_iter().map(|key| label(&labels, key));
    Selector::new(labels.chain(expressions.items().unwrap_or_default().iter().map(expression)).flatten())
}

fn label(labels: &Field<'_>, key: &str) -> Result<(Name, Test)> {
    let value = labels.get(key);
    Ok((key.into(), Test::In([if value.is_set() { value.text()? } else { "" }.into()].into())))
}

fn expression(field: &Field<'_>) -> Result<(Name, Test)> {
    let [key, operator, list] = field.fields(["key", "operator", "values"])?;
    let values: BTreeSet<Name> = list.each(|item| item.text().map(Name::from))?.into_iter().collect();
    let test = match (operator.text()?, values.is_empty()) {
        ("In", false) => Test::In(values.into_iter().collect()),
        ("NotIn", false) => Test::NotIn(values.into_iter().collect()),
        ("Exists", true) => Test::Exists,
        ("DoesNotExist", true) => Test::DoesNotExist,
        (name @ ("In" | "NotIn"), true) => return Err(list.error(format!("{name} needs at least one value"))),
        (name @ ("Exists" | "DoesNotExist"), false) => return Err(list.error(format!("{name} takes no values"))),
        (other, _) => return Err(operator.error(format!("{other:?} is not In, NotIn, Exists or DoesNotExist"))),
    };
    Ok((key.text()?.into(), test))
}
