//! A datastore that is down, silent, or loses its replies.

use crate::fixtures::*;

on_shared_stores!(
    del_finishes_within_3_s_of_an_outage_and_a_later_call_frees_the_address,
    every_verb_ends_by_its_deadline_when_the_server_never_answers,
    a_queued_release_spares_the_same_container_added_again,
    a_write_whose_reply_is_lost_is_neither_returned_nor_leaked,
);

/// The patch that gives a config credentials which the datastore refuses.
fn bad_credentials(site: &Site) -> Value {
    match site.datastore {
        Datastore::Etcd => json!({"etcd_password": "stale"}),
        _ => json!({"policy": {"k8s_auth_token": "stale"}}),
    }
}

fn del_finishes_within_3_s_of_an_outage_and_a_later_call_frees_the_address(store: Datastore) {
    let with_login = EtcdOptions { password: true, ..EtcdOptions::default() };
    let site = if store == Datastore::Etcd { Site::on_etcd(with_login) } else { Site::new(store) };
    let (node, (proxy, patch)) = (&site.node, site.proxy());
    let config = site.ipv4(patch);
    let refused = merged(&config, bad_credentials(&site));
    let bystander = site.pod("bystander");
    for (fault, during, later) in
        [(Fault::Refuse, &config, "GC"), (Fault::Silent, &config, "DEL"), (Fault::None, &refused, "ADD")]
    {
        let pod = site.pod("web");
        let address = node.add(&config, &pod).ip();
        proxy.set(fault);
        let deleted = node.del(during, &pod);
        deleted.ok();
        assert_within(&deleted, 3.0);
        assert_eq!((node.pod_links(), site.objects().booked()), (vec![], vec![address]));

        proxy.set(Fault::None);
        node.call(later, &merged(&config, json!({"cni.dev/valid-attachments": []}))).pod(&bystander).run().ok();
        assert!(!site.objects().booked().contains(&address), "{later} left {address} booked");
    }
    node.del(&config, &bystander).ok();
    site.assert_clean();
}

fn every_verb_ends_by_its_deadline_when_the_server_never_answers(store: Datastore) {
    let site = Site::new(store);
    let (node, (proxy, patch)) = (&site.node, site.proxy());
    let patient = site.ipv4(patch);
    let config = merged(&patient, json!({"datastore_timeout_seconds": 1}));
    let (running, dead, new) = (site.pod("running"), site.pod("dead"), site.pod("new"));
    let added = node.add(&patient, &running);
    node.add(&patient, &dead).ok();
    dead.destroy();

    proxy.set(Fault::Silent);
    let server = proxy.address().to_string();
    let outcomes = [
        node.add(&config, &new),
        node.check(&config, &running, &added.ok()),
        node.status(&config),
        node.gc(&config, &[&running]),
    ];
    // One wait for an answer, 2 s to undo, and slack. The default wait alone would be 10 s.
    outcomes.iter().for_each(|outcome| assert_within(outcome, 6.0));
    outcomes[0].fails(11, &[&server]);
    outcomes[1].fails(11, &[&server]);
    outcomes[2].fails(50, &[&server]);
    assert_eq!(new.links(), [""; 0]);
    assert!(node.pings(added.ip()));
    assert!(!node.path("/var/lib/tortie/store").exists(), "it fell back to the embedded store");

    proxy.set(Fault::None);
    node.gc(&patient, &[&running]).ok();
    assert_eq!(site.objects().booked(), added.ips());
}

fn a_queued_release_spares_the_same_container_added_again(store: Datastore) {
    let site = Site::new(store);
    let (node, (proxy, patch)) = (&site.node, site.proxy());
    // With one address to give, the second ADD gets the very one that the release names.
    let config = merged(&site.ipv4(patch), json!({"ipam": {"rangeStart": "10.244.0.9", "rangeEnd": "10.244.0.9"}}));
    let pod = site.pod("web");
    node.add(&config, &pod).ok();
    proxy.set(Fault::Refuse);
    node.del(&config, &pod).ok();
    node.run("cp -a /var/lib/tortie/releases /run/queued; test -n \"$(ls /run/queued)\"");
    proxy.set(Fault::None);
    let added = node.add(&config, &pod);

    // As if the call that replayed the release had been killed before it could cross it off.
    node.run("cp -a /run/queued/. /var/lib/tortie/releases/");
    node.gc(&config, &[&pod]).ok();
    assert_eq!(site.objects().booked(), added.ips());
    node.check(&config, &pod, &added.ok()).ok();
    if store == Datastore::Kubernetes {
        assert_eq!(site.annotations("web")["podIP"], "10.244.0.9/32");
    }
    node.del(&config, &pod).ok();
    site.assert_clean();
}

fn a_write_whose_reply_is_lost_is_neither_returned_nor_leaked(store: Datastore) {
    let site = Site::new(store);
    let plain = (store == Datastore::Kubernetes).then(|| site.api().plain_http(User::Plugin));
    let proxy =
        Proxy::start(site.hub(), plain.as_ref().map_or_else(|| site.etcd().address(0), |(_, address)| *address));
    let url = format!("http://{}", proxy.address());
    let detour =
        if plain.is_some() { json!({"kubernetes": {"k8s_api_root": url}}) } else { json!({"etcd_endpoints": url}) };
    let (node, config) = (&site.node, site.ipv4(json!({})));
    let (first, second) = (site.pod("first"), site.pod("second"));
    let kept = node.add(&config, &first).ip();

    // Only the write of a block that books the address names the pod this way.
    proxy.set(Fault::SwallowRepliesFrom(r#""pod":"second""#.to_owned()));
    node.add(&merged(&site.ipv4(detour), json!({"datastore_timeout_seconds": 3})), &second).fails(11, &[]);
    assert_eq!(proxy.fault(), Fault::SwallowReplies);
    assert_eq!((second.links(), node.pod_links().len()), (vec![], 1));
    assert_eq!(site.objects().booked().len(), 2, "the write was meant to land");

    // No DEL comes for the failed sandbox: the next ADD sweeps.
    let third = site.add(&config, "third").ip();
    assert_eq!(site.objects().booked(), sorted([kept, third]));
}

#[test]
fn every_add_succeeds_when_only_the_last_of_three_etcd_endpoints_works() {
    let site = Site::new(Datastore::Etcd);
    let broken = [Fault::Silent, Fault::Refuse].map(|fault| {
        let (proxy, _) = site.proxy();
        proxy.set(fault);
        proxy
    });
    let endpoints =
        format!("http://{},http://{},{}", broken[0].address(), broken[1].address(), site.etcd().endpoints()[0]);
    let config = site.ipv4(json!({"etcd_endpoints": endpoints}));
    let pods: Vec<_> = (0..10).map(|number| site.pod(&format!("web-{number}"))).collect();
    let addresses = sorted(pods.iter().map(|pod| site.node.add(&config, pod).ip()));
    assert_eq!(site.objects().booked(), addresses);
    for pod in &pods {
        site.node.del(&config, pod).ok();
    }
    site.assert_clean();
}

#[test]
fn pods_keep_their_traffic_while_etcd_is_down_and_new_ones_start_once_it_is_back() {
    let site = Site::new(Datastore::Etcd);
    let (config, pod) = (site.ipv4(json!({})), site.pod("a"));
    site.node.add(&config, &pod).ok();
    let peer = site.add(&config, "b").ip();
    site.etcd().stop();
    site.add(&merged(&config, json!({"datastore_timeout_seconds": 1})), "c")
        .fails(11, &[&site.etcd().address(0).to_string()]);
    assert!(pod.pings(peer));
    site.etcd().restart();
    site.add(&config, "c").ok();
    assert_eq!(site.objects().booked().len(), 3);
}

#[test]
fn on_etcd_del_finishes_within_3_s_with_the_api_server_silent_too() {
    let site = Site::in_kubernetes(Datastore::Etcd);
    let ((etcd, patch), api) = (site.proxy(), Proxy::start(site.hub(), site.api().address()));
    let config =
        merged(&site.ipv4(patch), json!({"kubernetes": {"k8s_api_root": format!("https://{}", api.address())}}));
    for (etcd_fault, still_booked) in [(Fault::None, 0), (Fault::Silent, 1)] {
        let pod = site.pod("web");
        site.node.add(&config, &pod).ok();
        api.set(Fault::Silent);
        etcd.set(etcd_fault);
        let deleted = site.node.del(&config, &pod);
        deleted.ok();
        assert_within(&deleted, 3.0);
        assert_eq!(site.objects().booked().len(), still_booked);

        api.set(Fault::None);
        etcd.set(Fault::None);
        site.node.gc(&config, &[]).ok();
        site.assert_clean();
    }
}

#[test]
fn a_del_that_our_ipam_alone_cannot_deliver_is_replayed() {
    let site = Site::new(Datastore::Etcd);
    let (config, pod) = (site.ipv4(json!({"type": "tortie-ipam"})), site.node.sandbox());
    site.node.add(&config, &pod).ok();
    site.etcd().stop();
    site.node.del(&config, &pod).ok();
    site.etcd().restart();
    assert_eq!(site.node.add(&config, &site.node.sandbox()).ips(), site.objects().booked());
}
