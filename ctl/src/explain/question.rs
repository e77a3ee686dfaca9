//! From two parties and a port to the flows that are meant.

use tortie_policy::{End, Flow, Protocol};

use super::ends::pod_of;
use crate::error::{Error, Result};
use crate::target::Port;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

/// One connection, over each IP family that both ends have: an `ipBlock` can allow one and not the other.
pub struct Question {
    pub first: Flow,
    pub second: Option<Flow>,
}

impl Question {
    pub fn new(
        source: &[End],
        destination: &[End],
        family: Option<Family>,
        port: &Port,
        protocol: Option<Protocol>,
    ) -> Result<Self> {
        let pairs = source.iter().flat_map(|from| destination.iter().map(move |to| (from, to)));
        let mut flows = pairs.filter(|(from, to)| agree([family_of(from), family_of(to), family])).map(|(from, to)| {
            let (port, protocol) = number(to, port, protocol)?;
            Ok::<_, Error>(Flow { source: from.clone(), destination: to.clone(), protocol, port })
        });
        let first = flows.next().ok_or_else(|| {
            let [from, to] = [source, destination].map(|ends| ends.iter().filter_map(End::address).collect::<Vec<_>>());
            let asked = if family.is_some() { "the IP family that was asked for" } else { "one IP family" };
            Error::Input(format!("the ends, at {from:?} and {to:?}, do not share {asked}; name two that do"))
        })??;
        Ok(Self { first, second: flows.next().transpose()? })
    }

    pub fn flows(&self) -> impl Iterator<Item = &Flow> {
        [&self.first].into_iter().chain(&self.second)
    }
}

fn family_of(end: &End) -> Option<Family> {
    end.address().map(|address| if address.is_ipv4() { Family::V4 } else { Family::V6 })
}

fn agree(families: [Option<Family>; 3]) -> bool {
    !(families.contains(&Some(Family::V4)) && families.contains(&Some(Family::V6)))
}

/// A name brings the protocol that the pod declares for it.
fn number(destination: &End, port: &Port, protocol: Option<Protocol>) -> Result<(u16, Protocol)> {
    let name = match port {
        Port::Number(number) => return Ok((*number, protocol.unwrap_or(Protocol::Tcp))),
        Port::Name(name) => name,
    };
    let pod = pod_of(destination)
        .ok_or_else(|| Error::Input(format!("only a pod names its ports; give {name:?} as a number")))?;
    let found = pod.ports.iter().find(|port| *port.name == **name && protocol.is_none_or(|it| it == port.protocol));
    found.map(|port| (port.number, port.protocol)).ok_or_else(|| {
        let known: Vec<_> = pod.ports.iter().map(|port| format!("{}/{}", port.name, port.protocol)).collect();
        let kind = protocol.map(|protocol| format!("{protocol} ")).unwrap_or_default();
        Error::Input(format!("{} has no {kind}port named {name:?}; give a number, or one of {known:?}", pod.id))
    })
}
