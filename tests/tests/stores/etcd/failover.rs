//! Endpoints that refuse, fall silent or lose their leader.

use std::time::Duration;

use tortie_datastore::Error;
use tortie_tests::{Etcd, EtcdOptions, Fault, Host, Proxy};

use super::{open, settings};
use crate::fixtures::*;

/// The plugin's time-out for ADD, of which a tenth goes on waiting for an endpoint that has worked before.
const ADD: Duration = Duration::from_secs(10);

/// One etcd, and a way to it for each fault.
fn behind<const N: usize>(faults: [Fault; N]) -> (Host, Etcd, [Proxy; N]) {
    let host = Host::new("etcd");
    let etcd = Etcd::start(&host);
    let proxies = faults.map(|fault| {
        let proxy = Proxy::start(&host, etcd.address(0));
        proxy.set(fault);
        proxy
    });
    (host, etcd, proxies)
}

#[test]
fn concurrent_reads_and_later_writes_share_one_connection() {
    let (host, _etcd, [only]) = behind([Fault::None]);
    host.block_on(async || {
        let store = open(&settings(&[only.address()]), PATIENT);
        assert_eq!(connections_to(only.address()), 0);
        read_eight_at_once(&store).await;
        create_handle(&store, "a").await.unwrap();
        assert_eq!(connections_to(only.address()), 1);
    });
}

#[test]
fn the_last_of_three_is_found_within_the_time_out_of_a_del_and_kept() {
    use Fault::{Refuse, Silent};
    for (first, second) in [(Silent, Silent), (Refuse, Refuse), (Refuse, Silent), (Silent, Refuse)] {
        let (host, _etcd, proxies) = behind([first, second, Fault::None]);
        let addresses = proxies.each_ref().map(Proxy::address);
        host.block_on(async || {
            let store = open(&settings(&addresses), PATIENT);
            read_eight_at_once(&store).await;
            read_eight_at_once(&store).await;
            assert_eq!(connections_to(addresses[2]), 1);
            read_eight_at_once(&open(&settings(&addresses), BRIEF)).await;
        });
    }
}

#[test]
fn an_endpoint_that_fails_later_is_left() {
    for fault in [Fault::Silent, Fault::Refuse] {
        let (host, _etcd, [first, second]) = behind([Fault::None, Fault::Refuse]);
        host.block_on(async || {
            let store = open(&settings(&[first.address(), second.address()]), ADD);
            read_eight_at_once(&store).await;
            first.set(fault);
            second.set(Fault::None);
            create_handle(&store, "a").await.unwrap();
            read_eight_at_once(&store).await;
        });
    }
}

#[test]
fn a_write_whose_reply_is_lost_lands_once_and_reads_as_a_conflict() {
    let (host, _etcd, [first, second]) = behind([Fault::SwallowRepliesFrom("handle/lost".into()), Fault::Refuse]);
    host.block_on(async || {
        let store = open(&settings(&[first.address(), second.address()]), ADD);
        read_eight_at_once(&store).await;
        second.set(Fault::None);
        assert_conflict(create_handle(&store, "lost").await, &handle_key("lost"));
        assert!(store.entry(&handle_key("lost")).await.unwrap().is_some());
    });
}

#[test]
fn with_no_working_endpoint_the_error_gives_each_ones_cause_and_no_password() {
    let (host, _etcd, [silent, refusing]) = behind([Fault::Silent, Fault::Refuse]);
    host.block_on(async || {
        let endpoints = [format!("http://me:hunter2@{}", silent.address()), refusing.address().to_string()];
        let store = open(&settings(&endpoints), BRIEF);
        let causes =
            [format!("{}: no answer", silent.address()), format!("{}: Connection refused", refusing.address())];
        let message =
            assert_fails(create_handle(&store, "a").await, Error::Unavailable, &["2s", &causes[0], &causes[1]]);
        assert!(!message.contains("hunter2"), "{message}");

        refusing.set(Fault::None);
        read_eight_at_once(&store).await;
    });
}

#[test]
fn a_call_outlasts_a_restart_of_the_only_member() {
    let host = Host::new("etcd");
    let etcd = Etcd::start(&host);
    host.block_on(async || {
        let store = open(&settings(&etcd.endpoints()), PATIENT);
        create_handle(&store, "before").await.unwrap();
        etcd.stop();
        let restart = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            etcd.restart();
        };
        tokio::join!(create_handle(&store, "after"), restart).0.unwrap();
    });
}

#[test]
fn a_write_rides_out_a_leader_election() {
    let host = Host::new("etcd");
    let etcd = Etcd::start_with(&host, EtcdOptions { members: 3, ..EtcdOptions::default() });
    for (name, offset) in [("via-leader", 0), ("via-follower", 1)] {
        etcd.restart();
        let leader = etcd.leader();
        let mut endpoints = etcd.endpoints();
        endpoints.rotate_left((leader + offset) % 3);
        host.block_on(async || {
            let store = open(&settings(&endpoints), 2 * ADD);
            read_eight_at_once(&store).await;
            etcd.stop_member(leader);
            // A conflict is a second copy of the write meeting the first.
            assert!(matches!(create_handle(&store, name).await, Ok(_) | Err(Error::Conflict(_))));
            assert!(store.entry(&handle_key(name)).await.unwrap().is_some());
        });
    }
}
