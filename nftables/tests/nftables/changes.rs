//! Edits, restarts and repairs.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tokio::time::timeout;
use tortie_nftables::*;

use crate::listing::sample;
use crate::{is_host_root, isolate, listed, sh};

fn edit() -> impl Strategy<Value = Vec<Change>> {
    let put = |set: &str, key: Key, data: Data, present: bool| {
        if present { Change::PutElement(set.into(), key, data) } else { Change::RemoveElement(set.into(), key) }
    };
    (0..7, 0..6u16, 0..3u16, any::<bool>()).prop_map(move |(kind, a, b, present)| {
        let (chain, link) = (format!("pod{a}"), Key::from(format!("cali{a}").as_str()));
        let service = [IpAddr::from([10, 0, 0, a as u8]).into(), Protocol::UDP.into(), (b * 10..=b * 10 + 9).into()];
        match kind {
            0 => vec![put("ports", (a * 2..=a * 2 + b).into(), Data::None, present)],
            1 => vec![put("ports", (u16::MAX - a - b..=u16::MAX - a).into(), Data::None, present)],
            2 => vec![put("boxes", service.into(), Data::None, present)],
            3 => vec![Change::PutSet("ports".into(), Set::new([Kind::Port]).with_ranges().with_keys([a, b]))],
            4 if present => vec![Change::PutSet("spare".into(), Set::new(vec![Kind::Port; usize::from(b) + 1]))],
            4 => vec![Change::RemoveSet("spare".into())],
            _ if present => vec![
                put("links", link, Verdict::Jump(chain.clone()).into(), true),
                Change::PutChain(chain.clone(), Chain::regular([Rule::new().is(Field::SourcePort, b).count(&chain)])),
                Change::PutCounter(chain),
            ],
            _ => vec![
                Change::RemoveCounter(chain.clone()),
                Change::RemoveChain(chain),
                put("links", link, Data::None, false),
            ],
        }
    })
}

/// The handle changes if the rule is written again.
fn untouched_rule() -> String {
    sh("nft --handle list chain inet edited outbound")
}

#[test]
fn edits_and_restarts_leave_what_a_fresh_start_would_and_edits_touch_nothing_else() {
    isolate();
    let config = Config { cases: 8, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let batches = prop::collection::vec(prop::collection::vec(edit(), 1..8), 12);
    let outcome = TestRunner::new(config).run(&batches, |batches| {
        let [mut edited, mut fresh] = ["edited", "fresh"].map(|name| Keeper::open(name).unwrap());
        edited.apply(sample())?;
        let before = untouched_rule();
        for batch in batches {
            edited.update(batch.concat())?;
            Keeper::open("restarted")?.apply(edited.table().clone())?;
        }
        fresh.remove()?;
        fresh.apply(edited.table().clone())?;
        prop_assert_eq!(listed("edited"), listed("fresh"));
        prop_assert_eq!(listed("restarted"), listed("fresh"));
        prop_assert_eq!(untouched_rule(), before);
        Ok(())
    });
    outcome.unwrap();
}

#[tokio::test]
async fn every_kind_of_tampering_is_noticed_and_undone() {
    isolate();
    let mut keeper = Keeper::open("sample").unwrap();
    let mut monitor = keeper.monitor().unwrap();
    keeper.apply(sample()).unwrap();
    let right = listed("sample");
    for tampering in [
        "flush ruleset",
        "flush table inet sample",
        "insert rule inet sample early tcp dport { 1, 2 } accept",
        "add chain inet sample early { policy drop; }",
        "add chain inet sample stray { type filter hook input priority 0; policy drop; }",
        "add table inet sample { flags dormant; }",
        "add element inet sample nets { 172.16.0.0/12 }; delete element inet sample plain { fd00::1 }",
        "flush map inet sample links; add element inet sample links { cali1 : accept }",
        "add quota inet sample stray 1 mbytes; add set inet sample stray { type mark; }",
    ] {
        sh(&format!("nft '{tampering}'"));
        timeout(Duration::from_secs(30), monitor.tampered()).await.expect(tampering);
        keeper.repair().unwrap();
        assert_eq!(listed("sample"), right, "{tampering}");
    }
    sh("nft add table inet other; nft add table ip sample");
    assert!(timeout(Duration::from_millis(100), monitor.tampered()).await.is_err(), "our own and others' tables");

    sh("nft flush ruleset");
    keeper.update([Change::PutCounter("late".into())]).unwrap();
    assert_eq!(listed("sample").len(), right.len() + 1, "an edit that comes before the repair");
}

#[tokio::test]
async fn a_large_set_goes_in_one_batch_that_alarms_no_monitor_and_a_restart_keeps_its_counters() {
    isolate();
    let mut bystander = Keeper::open("other").unwrap().monitor().unwrap();
    // A user namespace cannot have a larger send buffer than the host allows.

    let addresses = (0..if is_host_root() { 50_000 } else { 10_000 }).map(|n| Ipv4Addr::from_bits(0x7f00_0002 + n));
    let last = addresses.clone().next_back().unwrap();
    let rule = Rule::new().is_in([Field::Destination(Family::V4)], "many").count("seen");
    let table = Table {
        chains: [("out".to_owned(), Chain::filter(Hook::Output, 0, [rule]))].into(),
        sets: [("many".to_owned(), Set::new([Kind::Address(Family::V4)]).with_keys(addresses.map(IpAddr::V4)))].into(),
        counters: ["seen".to_owned()].into(),
    };
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for packets in 1..=2 {
        let mut keeper = Keeper::open("large").unwrap();
        keeper.apply(table.clone()).unwrap();
        socket.send_to(b"hi", (last, 9)).unwrap();
        assert_eq!(keeper.counters().unwrap()["seen"], Count { packets, bytes: packets * 30 });
    }
    assert!(timeout(Duration::from_millis(100), bystander.tampered()).await.is_err());
}
