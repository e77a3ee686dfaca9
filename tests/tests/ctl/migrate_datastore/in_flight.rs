//! Calls that found the old store open, and write to it after the move.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tortie_tests::{kill_at_line, wait_until};

use super::*;
use crate::pods::Turn;
use crate::running::tortiectl;

#[test]
fn an_add_and_a_del_that_sleep_through_the_move_end_in_the_new_store_as_does_a_release_queued_under_the_lock() {
    let site = site();
    let (node, config) = (&site.node, &site.config(json!({})));
    let [(staying, kept), (leaving, _), (queued, _)] =
        ["staying", "leaving", "queued"].map(|name| start_pod(&site, node, config, name));
    let coming = site.pod("coming");

    let turn = Turn::take(node);
    let calls = [("ADD", &coming), ("DEL", &leaving)].map(|(verb, pod)| node.call(verb, config).pod(pod).spawn());
    let signal =
        |signal| calls.iter().for_each(|call| kill(Pid::from_raw(call.id().try_into().unwrap()), signal).unwrap());
    turn.wait_for_queue(&calls.each_ref().map(|call| call.id()));
    signal(Signal::SIGSTOP);
    wait_until("both to stop", || {
        calls.iter().all(|call| std::fs::read_to_string(format!("/proc/{}/stat", call.id())).unwrap().contains(") T "))
    });
    drop(turn);

    kill_at_line(tortiectl(&site).args(TO_KUBERNETES.split(' ')), |line| line.contains("announced"));
    edit_lock_in_etcd(&site, r#""datastoreReady":true"#, r#""datastoreReady":false"#);
    node.del(config, &queued).ok();
    assert_eq!(pod_addresses(&site.objects()).len(), 3, "the release waits");
    ctl(&site, TO_KUBERNETES).ends(0, &[]);
    let frozen = site.objects().list(Kind::Block);
    signal(Signal::SIGCONT);
    let [added, deleted] = calls.map(|call| call.wait_with_output().unwrap());
    assert!(added.status.success() && deleted.status.success(), "{added:?} {deleted:?}");
    assert_ne!(site.objects().list(Kind::Block), frozen, "the calls did not write late, so this shows nothing");

    let result: Value = serde_json::from_slice(&added.stdout).unwrap();
    let address: IpAddr = result["ips"][0]["address"].as_str().unwrap().trim_end_matches("/32").parse().unwrap();
    node.check(config, &coming, &result).ok();
    node.status(config).ok();
    node.gc(config, &[&staying, &coming]).ok();
    assert_eq!(pod_addresses(&in_kubernetes(&site)), [kept, address]);
    node.del(config, &coming).ok();
    node.gc(config, &[]).ok();
    node.assert_clean();
    in_kubernetes(&site).assert_nothing_booked();
}

#[test]
fn a_pod_from_the_reserve_that_was_not_yet_written_is_booked_in_the_new_store() {
    let site = site();
    let (node, config) = (&site.node, &site.config(json!({})));
    let agent = site.agent(node, &[]);
    let (_first, written) = start_pod(&site, node, config, "first");
    let pod = site.pod("unwritten");
    wait_until("a reserve", || pod_addresses(&site.objects()) == [written] && site.objects().reserved().len() > 1);
    site.etcd().stop();
    let unwritten = node.add(config, &pod).ip();
    drop(agent);
    site.etcd().restart();
    assert_eq!(pod_addresses(&site.objects()), [written]);

    ctl(&site, TO_KUBERNETES).ends(0, &[]);
    assert!(in_kubernetes(&site).reserved().iter().any(|it| it.address == unwritten));
    let _agent = site.agent(node, &[]);
    wait_until("the pod to be booked", || pod_addresses(&in_kubernetes(&site)).contains(&unwritten));
    node.del(config, &pod).ok();
    wait_until("its release", || pod_addresses(&in_kubernetes(&site)) == [written]);
}
