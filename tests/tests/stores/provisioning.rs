//! What an agent asks of the IPAM as it starts: a first pool, and its tunnels' addresses.

use std::net::IpAddr;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tortie_datastore::model::{Block, Handle, PoolSpec};
use tortie_datastore::{Change, Detail, Key, Scope, Store, Write};
use tortie_ipam::{Tunnel, block_owners, create_pool, release_tunnel_address, tunnel_address};

use crate::etcd::with_store;
use crate::fixtures::*;

async fn put(store: &Store, key: Key, value: Value) {
    let value = value.to_string().into_bytes();
    let change = match store.entry(&key).await.unwrap() {
        Some(entry) => Change::Update(value, entry.revision),
        None => Change::Create(value),
    };
    commit_one(store, Write { key, change }).await.unwrap();
}

async fn put_pool(store: &Store, name: &str, spec: Value) {
    put(store, Key::Pool(name.into()), json!({"spec": spec})).await;
}

async fn address(store: &Store, tunnel: Tunnel) -> Option<String> {
    tunnel_address(store, "a", tunnel, &[], None).await.unwrap().map(|address| address.to_string())
}

async fn booked(store: &Store) -> Vec<(IpAddr, Value)> {
    let entries = store.list(Scope::Blocks, Detail::Values).await.unwrap();
    let blocks: Vec<Block> = entries.iter().map(|entry| entry.parse().unwrap().value).collect();
    blocks.iter().flat_map(block_owners).map(|(address, owner)| (address, json!(owner))).collect()
}

#[test]
fn of_many_nodes_one_creates_a_familys_first_pool() {
    with_store(async |store| {
        let create = |name, cidr: &str| create_pool(store, name, PoolSpec { cidr: cidr.into(), ..PoolSpec::default() });
        let created = join_all((0..20).map(|_| create("four", "10.1.0.0/16"))).await;
        assert_eq!(created.into_iter().filter(|outcome| *outcome.as_ref().unwrap()).count(), 1);
        assert!(!create("another", "10.2.0.0/16").await.unwrap());
        assert!(create("four", "fd00::/64").await.unwrap_err().to_string().contains("not as an IPv6 pool"));
        assert!(create("six", "fd00::/129").await.unwrap_err().to_string().contains("not a CIDR"));
        assert!(create("six", "fd00::/64").await.unwrap());
        assert_eq!(
            keys_in(store, Scope::Pools, Detail::Keys).await,
            ["four", "six"].map(|name| Key::Pool(name.into()))
        );
    });
}

#[test]
fn a_tunnel_address_is_booked_once_as_calico_books_it() {
    with_store(async |store| {
        put_pool(store, "direct", json!({"cidr": "10.0.0.0/24"})).await;
        put_pool(
            store,
            "pods-only",
            json!({"cidr": "10.1.0.0/24", "vxlanMode": "Always", "allowedUses": ["Workload"]}),
        )
        .await;
        assert_eq!(address(store, Tunnel::Vxlan).await, None);
        assert_eq!(keys_in(store, Scope::Blocks, Detail::Keys).await, []);

        put_pool(store, "single", json!({"cidr": "10.2.0.0/24", "vxlanMode": "CrossSubnet", "blockSize": 32})).await;
        put_pool(store, "six", json!({"cidr": "fd00::/64", "vxlanMode": "Always"})).await;
        put_pool(store, "wrapped", json!({"cidr": "10.3.0.0/24", "ipipMode": "Always"})).await;
        put(store, Key::Reservation("r".into()), json!({"spec": {"reservedCIDRs": ["10.3.0.0"]}})).await;
        let live = ["10.3.0.1".parse().unwrap()];
        for tunnel in Tunnel::ALL.repeat(2) {
            tunnel_address(store, "a", tunnel, &live, None).await.unwrap();
        }
        let expected = [
            ("10.2.0.0", "vxlan-tunnel-addr-a", "vxlanTunnelAddress"),
            ("10.3.0.2", "ipip-tunnel-addr-a", "ipipTunnelAddress"),
            ("fd00::", "vxlan-v6-tunnel-addr-a", "vxlanV6TunnelAddress"),
        ];
        let stored = expected.map(|(address, handle, kind)| {
            (address.parse().unwrap(), json!({"handle_id": handle, "secondary": {"node": "a", "type": kind}}))
        });
        assert_eq!(booked(store).await, stored);
        assert_eq!(keys_in(store, Scope::Blocks, Detail::Keys).await.len(), 3);
        let handle = store.get::<Handle>(&handle_key("vxlan-tunnel-addr-a")).await.unwrap().unwrap();
        assert_eq!(json!(handle.value.block), json!({"10.2.0.0/32": 1}));

        for tunnel in Tunnel::ALL.repeat(2) {
            release_tunnel_address(store, "a", tunnel).await.unwrap();
        }
        assert_eq!((booked(store).await, keys_in(store, Scope::Handles, Detail::Keys).await), (vec![], vec![]));
    });
}

#[test]
fn a_tunnel_address_moves_only_when_its_pool_no_longer_fits() {
    with_store(async |store| {
        let pool = |cidr, disabled| json!({"cidr": cidr, "vxlanMode": "Always", "nodeSelector": "has(rack)", "disabled": disabled});
        let label = |labels| put(store, Key::Node("a".into()), json!({"metadata": {"labels": labels}}));
        let is = async |wanted: Option<&str>, why: &str| {
            assert_eq!(address(store, Tunnel::Vxlan).await.as_deref(), wanted, "{why}");
            assert_eq!(booked(store).await.len(), wanted.iter().len(), "{why}");
        };
        label(json!({"rack": "1"})).await;
        put_pool(store, "old", pool("10.2.0.0/24", false)).await;
        is(Some("10.2.0.0"), "at first").await;
        put_pool(store, "old", pool("10.2.0.0/24", true)).await;
        is(Some("10.2.0.0"), "its pool is disabled, and there is no other").await;
        put_pool(store, "new", pool("10.1.0.0/24", false)).await;
        is(Some("10.1.0.0"), "now there is another").await;
        put_pool(store, "new", json!({"cidr": "rubbish"})).await;
        is(Some("10.1.0.0"), "its pool is corrupt").await;
        put_pool(store, "new", pool("10.1.0.0/24", false)).await;
        let node = store.entry(&Key::Node("a".into())).await.unwrap().unwrap();
        commit_one(store, delete(node.key, node.revision)).await.unwrap();
        is(Some("10.1.0.0"), "its Node is missing").await;

        label(json!({})).await;
        put(store, Key::ClusterInformation, json!({"spec": {"datastoreReady": false}})).await;
        assert!(
            tunnel_address(store, "a", Tunnel::Vxlan, &[], None)
                .await
                .unwrap_err()
                .to_string()
                .contains("datastoreReady")
        );
        put(store, Key::ClusterInformation, json!({"spec": {"datastoreReady": true}})).await;
        is(None, "no pool selects the node").await;
    });
}

#[test]
fn a_late_release_does_not_free_a_tunnel_address_that_was_taken_up_again() {
    with_store(async |store| {
        put_pool(store, "pods", json!({"cidr": "10.1.0.0/26", "vxlanMode": "Always"})).await;
        let held = tunnel_address(store, "a", Tunnel::Vxlan, &[], None).await.unwrap();
        let block = async || store.list(Scope::Blocks, Detail::Values).await.unwrap().remove(0);
        let released_at = block().await;
        assert_eq!(tunnel_address(store, "a", Tunnel::Vxlan, &[], held).await.unwrap(), held);
        assert_eq!(block().await.revision, released_at.revision, "with no release on its way, nothing is written");

        assert_eq!(tunnel_address(store, "a", Tunnel::Vxlan, &[], None).await.unwrap(), held);
        assert!(commit_one(store, delete(released_at.key, released_at.revision)).await.is_err());
    });
}
