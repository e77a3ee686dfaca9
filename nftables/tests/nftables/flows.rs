//! Conntrack and the packet log, with real packets.

use std::net::{SocketAddr, UdpSocket};

use tortie_nftables::conntrack::{self, Filter};
use tortie_nftables::*;

use crate::{ip, isolate, net, sh};

fn on_output(rule: Rule) {
    let chain = Change::PutChain("out".into(), Chain::filter(Hook::Output, 0, [rule]));
    Keeper::open("flows").unwrap().update([chain]).unwrap();
}

fn send(from: &str, to: &str, port: u16) -> Tuple {
    let (socket, destination) = (UdpSocket::bind((from, 0)).unwrap(), SocketAddr::new(ip(to), port));
    socket.send_to(b"hi", destination).unwrap();
    Tuple { protocol: Protocol::UDP, source: socket.local_addr().unwrap(), destination }
}

#[tokio::test]
async fn flows_are_found_by_either_end_or_by_port_and_only_the_doomed_are_deleted() {
    isolate();
    sh("ip address add fd00::2 dev lo nodad; ip address add fd00::3 dev lo nodad");
    on_output(Rule::new().when(Test::State(CtState::NEW)));
    let count = async |filters: &[Filter]| conntrack::list(filters.into()).await.unwrap().len();
    for (family, [a, b, c]) in
        [(Family::V4, ["127.0.0.1", "127.0.0.2", "127.0.0.3"]), (Family::V6, ["::1", "fd00::2", "fd00::3"])]
    {
        let kept = [send(a, b, 1), send(b, c, 2), send(b, b, 2)];
        assert_eq!(count(&[Filter::Address(ip(b))]).await, 3);
        // Enough that the kernel is asked to filter.
        (1000..3500).for_each(|port| _ = send(a, c, port));
        assert_eq!(count(&[Filter::Address(ip(b))]).await, 3);
        assert_eq!(count(&[Filter::Port(family, Protocol::UDP, 2)]).await, 2);
        assert_eq!(count(&[Filter::Port(family, Protocol::SCTP, 2)]).await, 0);
        assert_eq!(count(&[1, 2, 3, 4, 5].map(|port| Filter::Port(family, Protocol::UDP, port))).await, 3);

        let doomed = conntrack::delete(vec![Filter::Address(ip(c))], |flow| flow.original.destination.port() > 2);
        assert_eq!(doomed.await.unwrap(), 2500);
        let left = conntrack::list(vec![Filter::All]).await.unwrap();
        assert!(left.len() == 3 && left.iter().all(|flow| kept.contains(&flow.original)), "{left:?}");
        assert_eq!(conntrack::delete_flows(left.clone()).await.unwrap(), 3);
        assert_eq!(conntrack::delete_flows(left).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn logged_packets_reach_the_one_listener_of_their_group() {
    isolate();
    let mut log = PacketLog::bind(7).unwrap();
    assert!(PacketLog::bind(7).err().unwrap().to_string().contains("log group 7"));
    on_output(Rule::new().is(Field::Protocol, Protocol::UDP).log(7, "why"));
    for address in ["127.0.0.1", "::1"] {
        let tuple = send(address, address, 9);
        assert_eq!(log.next().await.unwrap(), Logged { prefix: "why".into(), input: None, output: Some(1), tuple });
    }
}

#[test]
fn ranges_in_several_columns_match_up_to_their_edges_and_count_for_their_element() {
    isolate();
    let key = Key::from([net("127.0.1.0/24").into(), Protocol::UDP.into(), (255..=257).into()]);
    let fields = [Field::Destination(Family::V4), Field::Protocol, Field::DestinationPort];
    let set = Set::new(fields.map(Field::kind)).with_ranges().with_counters().with_keys([key.clone()]);
    let chain = Chain::filter(Hook::Output, 0, [Rule::new().is_in(fields, "boxes")]);
    let mut keeper = Keeper::open("flows").unwrap();
    keeper.update([Change::PutChain("out".into(), chain), Change::PutSet("boxes".into(), set)]).unwrap();
    for address in ["127.0.0.255", "127.0.1.0", "127.0.1.255", "127.0.2.0"] {
        (254..=258).for_each(|port| _ = send("127.0.0.1", address, port));
    }
    assert_eq!(keeper.element_counts("boxes").unwrap()[&key].packets, 2 * 3);
    assert!(sh("nft list ruleset").contains("ip daddr . meta l4proto . th dport @boxes"));
}
