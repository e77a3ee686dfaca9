//! The least that a routed pod costs: a plugin that makes the netlink calls and sysctl writes, and nothing else.
//!
//! It is a yardstick for `cni-conformance bench`. It reads no config, keeps no state and checks nothing.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::process::ExitCode;

use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, setns};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::RouteNetlinkMessage::{self, DelLink, NewAddress, NewLink, NewRoute, SetLink};
use rtnetlink::packet_route::link::{InfoData, InfoKind, InfoVeth, LinkAttribute};
use rtnetlink::packet_route::route::RouteScope;
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_ROUTE;
use rtnetlink::{AddressMessageBuilder, LinkMessageBuilder, LinkUnspec, LinkVeth, RouteMessageBuilder};

const GATEWAY: Ipv4Addr = Ipv4Addr::new(169, 254, 1, 1);
/// A pod's address is this plus its host link's index, which no other link has.
const ADDRESSES: Ipv4Addr = Ipv4Addr::new(100, 64, 0, 0);

fn main() -> ExitCode {
    let outcome = serve();
    if let Err(error) = &outcome {
        println!("{}", serde_json::json!({"cniVersion": "1.0.0", "code": 100, "msg": error.to_string()}));
    }
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn variable(name: &str) -> io::Result<String> {
    std::env::var(name).map_err(|_| io::Error::other(format!("{name} is not set; run this with cni-conformance bench")))
}

fn serve() -> io::Result<()> {
    let link: String = "fl".chars().chain(variable("CNI_CONTAINERID")?.chars()).take(libc::IFNAMSIZ - 1).collect();
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let host = Socket::new(NETLINK_ROUTE)?;
    match variable("CNI_COMMAND")?.as_str() {
        "ADD" => add(&host, &link, &File::open(variable("CNI_NETNS")?)?, &variable("CNI_IFNAME")?),
        "DEL" => ask(&host, DelLink(LinkUnspec::new_with_name(&link).build())),
        other => Err(io::Error::other(format!("{other:?} is not ADD or DEL, which are all that the floor does"))),
    }
}

fn add(host: &Socket, link: &str, netns: &File, interface: &str) -> io::Result<()> {
    let peer = end(LinkMessageBuilder::<LinkUnspec>::new(), interface).setns_by_fd(netns.as_raw_fd()).build();
    let pair = end(LinkMessageBuilder::<LinkVeth>::new_with_info_kind(InfoKind::Veth), link);
    ask(host, NewLink(pair.set_info_data(InfoData::Veth(InfoVeth::Peer(peer))).up().build()))?;
    for (table, key, value) in [("conf", "proxy_arp", "1"), ("conf", "forwarding", "1"), ("neigh", "proxy_delay", "0")]
    {
        fs::write(format!("/proc/sys/net/ipv4/{table}/{link}/{key}"), value)?;
    }
    let outer = if_nametoindex(link)?;
    let address = Ipv4Addr::from_bits(ADDRESSES.to_bits().wrapping_add(outer));

    setns(netns, CloneFlags::CLONE_NEWNET)?;
    let (pod, inner) = (Socket::new(NETLINK_ROUTE)?, if_nametoindex(interface)?);
    let route = |link: u32| RouteMessageBuilder::<Ipv4Addr>::new().output_interface(link);
    let direct =
        |to: Ipv4Addr, link: u32| NewRoute(route(link).destination_prefix(to, 32).scope(RouteScope::Link).build());
    ask(&pod, SetLink(LinkUnspec::new_with_index(inner).up().build()))?;
    ask(&pod, NewAddress(AddressMessageBuilder::<Ipv4Addr>::new().index(inner).address(address, 32).build()))?;
    ask(&pod, direct(GATEWAY, inner))?;
    ask(&pod, NewRoute(route(inner).gateway(GATEWAY).build()))?;
    ask(host, direct(address, outer))?;
    println!(r#"{{"cniVersion":"1.0.0","ips":[{{"address":"{address}/32"}}]}}"#);
    Ok(())
}

fn end<T>(builder: LinkMessageBuilder<T>, name: &str) -> LinkMessageBuilder<T> {
    let queues = [LinkAttribute::NumTxQueues(1), LinkAttribute::NumRxQueues(1)];
    queues.into_iter().fold(builder.name(name), LinkMessageBuilder::append_extra_attribute)
}

fn ask(socket: &Socket, message: RouteNetlinkMessage) -> io::Result<()> {
    let creation = if matches!(message, DelLink(_) | SetLink(_)) { 0 } else { NLM_F_CREATE | NLM_F_EXCL };
    let mut request = NetlinkMessage::from(message);
    request.header.flags = NLM_F_REQUEST | NLM_F_ACK | creation;
    request.finalize();
    let (mut bytes, mut reply) = (vec![0; request.buffer_len()], Vec::with_capacity(1024));
    request.serialize(&mut bytes);
    socket.send(&bytes, 0)?;
    socket.recv(&mut reply, 0)?;
    match NetlinkMessage::<RouteNetlinkMessage>::deserialize(&reply).map_err(io::Error::other)?.payload {
        NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
        _ => Ok(()),
    }
}
