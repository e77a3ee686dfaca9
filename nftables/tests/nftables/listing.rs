//! Everything that the layer can say, as `nft` reads it.

use std::net::SocketAddr;

use tortie_nftables::Family::{V4, V6};
use tortie_nftables::*;

use crate::{ip, isolate, listed, net, sh};

pub fn sample() -> Table {
    let service = [Kind::Address(V4), Kind::Protocol, Kind::Port];
    let key = |address: Value, ports: Value| [address, Protocol::TCP.into(), ports];
    let endpoint = |text: &str| text.parse::<SocketAddr>().unwrap();
    let networks = ["10.0.0.0/9", "10.128.0.0/9", "10.3.0.0/16", "192.0.2.7/32", "224.0.0.0/3"].map(net);
    let sets = [
        ("plain", Set::new([Kind::Address(V6)]).with_counters().with_keys([ip("fd00::1")])),
        ("nets", Set::new([Kind::Address(V4)]).with_ranges().with_keys(networks)),
        ("ports", Set::new([Kind::Port]).with_ranges().with_keys([0..=9, 80..=80])),
        ("exact", Set::new(service).with_keys([key(ip("10.0.0.1").into(), 80.into())])),
        ("boxes", Set::new(service).with_ranges().with_keys([key(net("10.1.0.0/16").into(), (80..=90).into())])),
        ("pairs", Set::new([Kind::Name, Kind::Address(V4)]).with_keys([["cali1".into(), ip("10.0.0.1").into()]])),
        ("links", Set::verdict_map([Kind::Name]).with_entries([("cali1", Verdict::Goto("pod".into()))])),
        (
            "to4",
            Set::endpoint_map(service, V4)
                .with_entries([(key(ip("10.0.0.1").into(), 80.into()), endpoint("10.0.0.2:81"))]),
        ),
        (
            "to6",
            Set::endpoint_map([Kind::Protocol, Kind::Port], V6)
                .with_entries([([Protocol::UDP.into(), 53.into()], endpoint("[fd00::2]:54"))]),
        ),
    ];
    let chains = [
        ("pod", Chain::regular([Rule::new().then(Verdict::Return)])),
        ("early", Chain::filter(Hook::Prerouting, -300, filter_rules())),
        (
            "inbound",
            Chain::nat(
                Hook::Prerouting,
                -100,
                [
                    Rule::new().dnat(V4, [Field::Destination(V4), Field::Protocol, Field::DestinationPort], "to4"),
                    Rule::new().dnat(V6, [Field::Protocol, Field::DestinationPort], "to6"),
                ],
            ),
        ),
        ("outbound", Chain::nat(Hook::Postrouting, 100, [Rule::new().when(Test::LocalSource).masquerade()])),
    ];
    Table {
        chains: chains.map(|(name, chain)| (name.to_owned(), chain)).into(),
        sets: sets.map(|(name, set)| (name.to_owned(), set)).into(),
        counters: ["seen".to_owned()].into(),
    }
}

fn filter_rules() -> Vec<Rule> {
    let service = [Field::Destination(V4), Field::Protocol, Field::DestinationPort];
    vec![
        Rule::new()
            .is(Field::InputName, Value::NamePrefix("cali".into()))
            .unless(Test::ReversePath)
            .count("seen")
            .drop(),
        Rule::new().is_not(Field::OutputName, "eth0").is(Field::Family, V6).jump("pod").comment("a \"b\"\n$c"),
        Rule::new().when(Test::State(CtState::ESTABLISHED | CtState::RELATED)).accept(),
        Rule::new().when(Test::Status(CtStatus::DNAT)).when(Test::Direction(Direction::Reply)).goto("pod"),
        Rule::new().is(Field::Source(V4), net("10.0.0.0/12")).is_not(Field::Destination(V4), ip("10.0.0.1")).untrack(),
        Rule::new().is(Field::Protocol, Protocol::SCTP).is(Field::DestinationPort, 5..=9).is(Field::SourcePort, 1),
        Rule::new().is(Field::Icmpv6Type, Value::Icmpv6Types(133, 136)).limit(10, 20).log(7, "dropped"),
        Rule::new().is(Field::Vni, Value::Vni(4096)).tally(),
        Rule::new().is_in([Field::Source(V6)], "plain").when(Test::LocalDestination),
        Rule::new().is_not_in([Field::Source(V4)], "nets").is_in(service, "exact"),
        Rule::new().when(Test::TcpFlags { mask: 0x12, set: 2 }),
        Rule::new().is_in([Field::InputName, Field::Source(V4)], "pairs").is_in([Field::DestinationPort], "ports"),
        Rule::new().dispatch([Field::InputName], "links"),
    ]
}

#[test]
fn nft_prints_what_was_meant_and_reads_it_back() {
    isolate();
    Keeper::open("sample").unwrap().apply(sample()).unwrap();
    let ours = listed("sample");
    assert!(sh("nft --json list ruleset").contains(r#""prefix": "dropped""#));
    sh(concat!("nft flush ruleset; nft -f ", env!("CARGO_MANIFEST_DIR"), "/tests/nftables/sample.nft"));
    assert_eq!(ours.join("\n"), listed("sample").join("\n"));
}

#[test]
fn an_error_names_the_rule_or_set_and_changes_nothing() {
    isolate();
    let mut keeper = Keeper::open("sample").unwrap();
    keeper.apply(sample()).unwrap();
    let before = listed("sample");
    let chain = |rule: Rule| Change::PutChain("pod".into(), Chain::regular([Rule::new(), rule.comment("why")]));
    let element = |set: &str, key: Key| Change::PutElement(set.into(), key, Data::None);
    let overlapping = [net("10.1.2.0/24").into(), Protocol::TCP.into(), 85.into()];
    for (change, expected) in [
        (chain(Rule::new().jump("absent")), "refused rule 2 (why) of chain pod in table sample"),
        (chain(Rule::new().is(Field::Source(V4), ip("::1"))), "rule 2 (why) of chain pod is not valid"),
        (chain(Rule::new().is(Field::InputName, "sixteen-letters-")), "rule 2 (why) of chain pod is not valid"),
        (Change::PutChain("a b".into(), Chain::default()), "a chain's name is not valid"),
        (element("boxes", overlapping.into()), "refused an element of set boxes"),
        (element("plain", net("fd00::/64").into()), "an element of set plain is not valid"),
        (element("absent", 1.into()), "set absent is not valid"),
    ] {
        let error = keeper.update([element("plain", ip("fd00::9").into()), change]).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!((keeper.table(), &listed("sample")), (&sample(), &before));
    }
}
