//! Watches through outages, expiry and restores, and Nodes in Calico's shape.

use std::fs;

use serde::Deserialize;
use serde_json::{Value, json};
use tortie_datastore::kubernetes::{Api, ApiPath, ObjectName, Patched};
use tortie_datastore::model::{FelixConfiguration, Node};
use tortie_datastore::{Detail, Key, KubernetesSettings, Scope, Store};
use tortie_tests::{ApiServer, Fault, Proxy, SharedApiServer, User, merged, scratch, wait_until};

use super::{V1, open, settings};
use crate::fixtures::*;
use crate::watching::{Watcher, churn, follows_every_change};

const NODES: &str = "/api/v1/nodes";

fn admin_at(server: &ApiServer, url: &str) -> KubernetesSettings {
    settings(server.kubeconfig_with(url, json!({"token": User::Admin.token()})))
}

fn as_admin(test: impl AsyncFnOnce(&Store, &ApiServer) + Send) {
    let shared = SharedApiServer::take();
    let server: &ApiServer = &shared;
    let settings = admin_at(server, &server.url());
    server.host().block_on(async || test(&open(&settings, None, PATIENT), server).await);
}

#[test]
fn a_watch_lists_in_pages_and_follows_every_change() {
    as_admin(async |store, server| {
        follows_every_change(store).await;
        let mut blocks = Watcher::new(store.watch(Scope::Blocks));
        blocks.until_current().await;
        server.must("PATCH", &format!("{V1}/ipamblocks/10-1-0-4-30"), &json!({"spec": {"deleted": true}}));
        blocks.until("a flagged block to go", |watcher| !watcher.mirror.contains_key(&block_key("10.1.0.4/30"))).await;
    });
}

#[test]
fn a_watch_resumes_after_an_outage_and_lists_again_after_expiry_or_a_restore() {
    as_admin(async |store, server| {
        let proxy = Proxy::start(server.host(), server.address());
        let proxied = admin_at(server, &format!("https://{}", proxy.address()));
        let mut watcher = Watcher::new(open(&proxied, None, BRIEF).watch(Scope::Handles));
        watcher.until_current().await;
        for (seed, fault) in [(1, Fault::Refuse), (2, Fault::Silent)] {
            proxy.set(fault);
            watcher.until_stale().await;
            churn(store, seed, 20).await;
            proxy.set(Fault::None);
            watcher.catch_up(store, Scope::Handles).await;
            assert_eq!(watcher.lists, 1);
        }

        // A server that has restarted remembers no earlier change, and answers 410.
        proxy.set(Fault::Refuse);
        watcher.until_stale().await;
        churn(store, 3, 20).await;
        server.stop();
        let backup = server.etcd().backup();
        server.restart();
        proxy.set(Fault::None);
        watcher.catch_up(store, Scope::Handles).await;
        assert_eq!(watcher.lists, 2);

        churn(store, 4, 100).await;
        watcher.catch_up(store, Scope::Handles).await;
        server.stop();
        server.etcd().restore(&backup);
        server.restart();
        watcher.catch_up(store, Scope::Handles).await;
        assert_eq!(watcher.lists, 3);
    });
}

#[derive(Debug, PartialEq, Deserialize)]
struct Placed {
    spec: Placement,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Placement {
    #[serde(rename = "providerID")]
    provider: String,
}

#[test]
fn any_collection_is_watched_by_selector_past_odd_objects_and_with_a_token_that_is_replaced() {
    as_admin(async |_, server| {
        let put = |name: &str, rack: &str, spec: Value| {
            server.apply(NODES, &json!({"metadata": {"name": name, "labels": {"rack": rack}}, "spec": spec}));
        };
        put("a", "one", json!({"providerID": "x://a"}));
        put("odd", "one", json!({}));
        put("elsewhere", "two", json!({"providerID": "x://elsewhere"}));
        let dir = scratch("token");
        let token = dir.path().join("token");
        fs::write(&token, "expired").unwrap();
        let api = Api::new(&settings(server.kubeconfig_with(&server.url(), json!({"tokenFile": token}))), PATIENT);
        let rack = ApiPath::new(["api", "v1", "nodes"]).with_query("labelSelector", "rack in (one)");
        let mut watcher = Watcher::<ObjectName, Placed>::new(api.unwrap().watch(rack));
        let names = |watcher: &Watcher<_, _>| watcher.mirror.keys().map(ObjectName::to_string).collect::<Vec<_>>();

        watcher.until("a complaint", |watcher| watcher.complaints.iter().any(|text| text.contains("401"))).await;
        fs::write(&token, User::Admin.token()).unwrap();
        watcher.until_current().await;
        assert_eq!(names(&watcher), ["a"]);
        put("odder", "one", json!({}));
        put("a", "two", json!({}));
        put("elsewhere", "one", json!({}));
        watcher.until("the nodes to change racks", |watcher| names(watcher) == ["elsewhere"]).await;
        assert_eq!(watcher.mirror.values().next().unwrap().spec.provider, "x://elsewhere");
    });
}

#[test]
fn a_node_is_published_in_calicos_annotations_and_watched_in_etcds_shape() {
    as_admin(async |store, server| {
        let annotations = json!({"other": "kept", "projectcalico.org/IPv6Address": "fd00::1/64"});
        let addresses = json!([{"type": "Hostname", "address": "a"}, {"type": "InternalIP", "address": "192.0.2.1"}]);
        let status = json!({"addresses": addresses, "conditions": [{"type": "Ready", "status": "True"}]});
        let metadata = json!({"name": "a", "annotations": annotations});
        server.apply(NODES, &json!({"metadata": metadata, "spec": {"podCIDRs": ["10.9.0.0/24"]}, "status": status}));
        let (key, mut watcher) = (Key::Node("a".into()), Watcher::new(store.watch(Scope::Nodes)));
        watcher.until_current().await;

        let mut stored = store.get::<Node>(&key).await.unwrap().unwrap();
        let bgp = stored.value.spec.bgp.as_mut().unwrap();
        (bgp.ipv4_address, bgp.ipv6_address) = (Some("192.0.2.1/24".into()), None);
        stored.value.spec.ipv4_vxlan_tunnel_addr = Some("10.9.0.0".into());
        let revision = commit_one(store, stored.update()).await.unwrap();
        assert_conflict(store.commit(&[stored.update()]).await, &key);
        let expected = json!({
            "other": "kept",
            "projectcalico.org/IPv4Address": "192.0.2.1/24",
            "projectcalico.org/IPv4VXLANTunnelAddr": "10.9.0.0",
        });
        assert_eq!(server.get("/api/v1/nodes/a")["metadata"]["annotations"], expected);

        watcher.until("the update", |watcher| watcher.mirror[&key].revision == revision).await;
        let node = watcher.mirror[&key].parse::<Node>().unwrap().value;
        let spec = json!({
            "bgp": {"ipv4Address": "192.0.2.1/24"}, "ipv4VXLANTunnelAddr": "10.9.0.0",
            "addresses": [addresses[1]], "orchRefs": [{"nodeName": "a", "orchestrator": "k8s"}],
        });
        assert_eq!((json!(node.spec), node.pod_cidrs()), (spec, vec!["10.9.0.0/24".to_owned()]));

        let api = Api::new(&admin_at(server, &server.url()), PATIENT).unwrap();
        let patch = json!({"status": {"conditions": [{"type": "NetworkUnavailable", "status": "False"}]}});
        assert_eq!(api.patch_strategic(&ApiPath::node_status("a"), &patch).await.unwrap(), Patched::Applied);
        assert_eq!(server.get("/api/v1/nodes/a")["status"]["conditions"].as_array().unwrap().len(), 2);

        let damage = json!({"metadata": {"annotations": {"projectcalico.org/labels": "{"}}});
        server.must("PATCH", "/api/v1/nodes/a", &damage);
        assert_eq!(keys_in(store, Scope::Nodes, Detail::Values).await, [key]);
    });
}

#[test]
fn calicos_settings_read_as_absent_without_their_crd() {
    as_admin(async |store, server| {
        let (key, crds) =
            (Key::FelixConfiguration("default".into()), "/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
        let mut before = Watcher::new(store.watch(Scope::FelixConfigurations));
        before.until_current().await;
        assert_eq!((before.mirror.len(), store.entry(&key).await.unwrap()), (0, None));
        assert_eq!(keys_in(store, Scope::CalicoNetworkPolicies, Detail::Keys).await, []);

        let name = "felixconfigurations.crd.projectcalico.org";
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": "crd.projectcalico.org", "scope": "Cluster",
            "names": {"kind": "FelixConfiguration", "plural": "felixconfigurations"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        });
        server.apply(crds, &json!({"metadata": {"name": name}, "spec": spec}));
        let spec = json!({"vxlanVNI": 1, "vxlanPort": 8472, "vxlanMTUV6": 1400, "externalNodesList": ["192.0.2.0/24"]});
        let kind = json!({"apiVersion": "crd.projectcalico.org/v1", "kind": "FelixConfiguration"});
        let object = merged(&kind, json!({"metadata": {"name": "default"}, "spec": spec}));
        wait_until("the CRD", || server.request("POST", &format!("{V1}/felixconfigurations"), &object).0 == 201);
        let mut after = Watcher::new(store.watch(Scope::FelixConfigurations));
        after.until("the settings", |watcher| watcher.mirror.contains_key(&key)).await;
        let read = after.mirror[&key].parse::<FelixConfiguration>().unwrap().value.spec;
        assert_eq!(
            (read.vxlan_vni, read.vxlan_port, read.vxlan_mtu_v6, read.other.len()),
            (Some(1), Some(8472), Some(1400), 0)
        );

        server.must("DELETE", &format!("{crds}/{name}"), &Value::Null);
        after.until("a list with no CRD", |watcher| watcher.lists > 1 && watcher.is_current()).await;
        assert!(after.mirror.is_empty());
        wait_until("discovery to forget the CRD", || !server.get(V1).to_string().contains("felix"));
    });
}
