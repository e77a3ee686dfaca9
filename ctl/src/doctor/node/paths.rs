//! Whether packets really reach other nodes. Their kernels answer, so nothing need run there.

use std::net::IpAddr;

use tortie_topology::{Peer, Tunnel, TunnelKind};

use super::network::{Failure, Network};
use super::ping::{self, Echo};
use crate::doctor::report::{Check, Fault, Report};
use crate::output::some_of;

/// Each node tries those whose names follow its own, so that a run over the cluster tries every node.
const MOST_PEERS: usize = 16;
const SMALL: u32 = 64;

/// The way to one node in one family.
struct Path<'a> {
    node: &'a str,
    outer: IpAddr,
    /// With the node's address inside it. Absent where pods' packets go plain.
    tunnel: Option<(TunnelKind, IpAddr)>,
    mtu: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Open,
    Narrow,
    Blocked,
    Silent,
}

impl Path<'_> {
    fn echoes(&self) -> [Echo; 3] {
        let inner = self.tunnel.map_or(self.outer, |(_, inner)| inner);
        [(self.outer, SMALL), (inner, SMALL), (inner, self.mtu)].map(|(to, size)| Echo { to, size })
    }
}

impl State {
    /// From the answers to [`Path::echoes`].
    fn of(answered: &[bool]) -> Self {
        match answered {
            [_, _, true] => Self::Open,
            [_, true, _] => Self::Narrow,
            [true, ..] => Self::Blocked,
            _ => Self::Silent,
        }
    }
}

pub async fn examine(report: &mut Report, network: &Network<'_>) {
    if let Err(error) = probe(report, network).await {
        report.record_skipped(&[Check::Tunnel, Check::Mtu], &format!("other nodes cannot be probed: {error}"));
    }
}

async fn probe(report: &mut Report, network: &Network<'_>) -> Result<(), Failure> {
    let paths = paths(report, network).await?;
    let echoes: Vec<Echo> = paths.iter().flat_map(Path::echoes).collect();
    let is_settled = |answered: &[bool]| answered.chunks(3).all(|answers| State::of(answers) == State::Open);
    let answered = ping::exchange(&echoes, is_settled).await?;
    let states: Vec<State> = answered.chunks(3).map(State::of).collect();
    for kind in TunnelKind::ALL.map(Some).into_iter().chain([None]) {
        let those = |state: State| {
            let of_kind = paths.iter().zip(&states).filter(|(path, _)| path.tunnel.map(|it| it.0) == kind);
            let found: Vec<&Path> = of_kind.filter(|(_, it)| **it == state).map(|(path, _)| path).collect();
            Some((found.first()?.mtu, some_of(found.iter().map(|path| format!("{} ({})", path.node, path.outer)))))
        };
        let way = kind.map_or("the uplink", TunnelKind::link_name);
        report
            .record(Check::Mtu, Ok(Vec::from_iter(those(State::Narrow).map(|(mtu, nodes)| narrow(way, mtu, &nodes)))));
        let Some(kind) = kind.filter(|kind| network.tunnels.contains_key(kind)) else {
            if let Some((_, nodes)) = those(State::Silent) {
                report.record(Check::Mtu, Err(format!("no ping is answered by {nodes}, so the way there is untried")));
            }
            continue;
        };
        let carrier =
            if kind == TunnelKind::Ipip { "IP protocol 4".into() } else { format!("UDP port {}", network.layout.port) };
        report.record(Check::Tunnel, Ok(Vec::from_iter(those(State::Blocked).map(|it| blocked(way, &carrier, &it.1)))));
        if let Some((_, nodes)) = those(State::Silent) {
            let causes = format!("the node is down, or ICMP is dropped and perhaps {carrier} too");
            report.record(
                Check::Tunnel,
                Err(format!("no ping is answered by {nodes}, in {way} or outside it: {causes}")),
            );
        }
    }
    Ok(())
}

fn blocked(way: &str, carrier: &str, nodes: &str) -> Fault {
    Fault::new(
        format!("pings to {nodes} are answered, but not through {way}: {carrier} is dropped on the way there or back"),
        format!(
            "allow {carrier} between all nodes, in security groups and in each node's input chain; if it is allowed, \
             examine the other node, which may have no route back"
        ),
    )
}

fn narrow(way: &str, mtu: u32, nodes: &str) -> Fault {
    Fault::new(
        format!("small packets reach {nodes} through {way}, but those of {mtu} bytes are lost"),
        "the network between carries less than the uplink's MTU; lower that on the nodes, and restart their pods",
    )
}

async fn paths<'a>(report: &mut Report, network: &'a Network<'_>) -> Result<Vec<Path<'a>>, Failure> {
    let (before, after): (Vec<_>, Vec<_>) = network.survey.nodes.iter().partition(|it| it.0.as_str() <= network.name);
    let others = after.into_iter().chain(before).filter(|(node, _)| *node != network.name);
    let mut paths = Vec::new();
    for (node, peer) in others.filter(|(_, peer)| peer.addresses().next().is_some()).take(MOST_PEERS) {
        for uplink in &network.layout.uplinks {
            let family = tortie_ipam::Family::of(uplink.address.ip());
            let Some(outer) = peer.side(family).address.map(|address| address.ip()) else { continue };
            let is_adjacent = uplink.address.contains(outer);
            let pools = || network.layout.pools.iter().filter(|pool| pool.family() == family);
            let ways = || pools().map(|pool| pool.tunnel.filter(|_| !(pool.cross_subnet && is_adjacent)));
            if ways().any(|way| way.is_none()) {
                paths.push(Path { node, outer, tunnel: None, mtu: uplink.mtu });
            }
            for tunnel in network.layout.tunnels.iter().filter(|it| ways().any(|way| way == Some(it.kind))) {
                match way_in(network, tunnel, peer).await? {
                    Some((inner, mtu)) => paths.push(Path { node, outer, tunnel: Some((tunnel.kind, inner)), mtu }),
                    None => {
                        let way = tunnel.kind.link_name();
                        report.record(Check::Tunnel, Err(format!("node {node} has no address that {way} leads to")));
                    }
                }
            }
        }
    }
    Ok(paths)
}

/// The peer's tunnel address and our tunnel's MTU, if packets for that address really enter the tunnel.
async fn way_in(network: &Network<'_>, tunnel: &Tunnel, peer: &Peer) -> Result<Option<(IpAddr, u32)>, Failure> {
    let Some((inner, link)) = tunnel.kind.address_of(peer).zip(network.tunnels.get(&tunnel.kind)) else {
        return Ok(None);
    };
    let route = network.machine.netlink.route_to(inner).await?;
    Ok(route.filter(|route| route.link == link.index).map(|_| (inner, link.mtu)))
}
