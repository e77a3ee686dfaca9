//! Servers with other CRDs than ours, which need a server of their own.

use data_encoding::BASE64URL_NOPAD;
use serde_json::{Value, json};
use tortie_datastore::kubernetes::{Api, KubernetesBackend, crds};
use tortie_datastore::model::Affinity;
use tortie_datastore::{ApiGroup, Backend, Detail, Error, Key, KubernetesSettings, Scope, Write};
use tortie_tests::{ApiServer, Host, run, wait_until};

use super::{V1, open, user_of};
use crate::fixtures::*;

const V3: &str = "/apis/projectcalico.org/v3";

/// Ours, with the differences that the v3 group has.
fn install_v3_crds(server: &ApiServer) {
    for crd in crds() {
        let renamed = crd.to_string().replace("crd.projectcalico.org", "projectcalico.org");
        let renamed = renamed.replace("ipamconfig", "ipamconfiguration").replace("IPAMConfig", "IPAMConfiguration");
        let mut crd: Value = serde_json::from_str(&renamed).unwrap();
        let version = &mut crd["spec"]["versions"][0];
        version["name"] = json!("v3");
        if let Some(flag) = version.pointer_mut("/schema/openAPIV3Schema/properties/spec/properties/deleted/type") {
            *flag = json!("boolean");
        }
        server.apply("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd);
        let path = format!("{V3}/{}", crd["spec"]["names"]["plural"].as_str().unwrap());
        wait_until("a CRD to be served", || server.request("GET", &path, &Value::Null).0 == 200);
    }
    wait_until("the group to be listed", || server.get("/apis").to_string().contains("\"projectcalico.org\""));
}

/// One test, since a server takes seconds to start and each step builds on the last.
#[test]
fn the_group_follows_calicos_rule_as_crds_are_added() {
    let host = Host::new("groups");
    let server = ApiServer::start(&host);
    let both = user_of(&server, "both", &["crd.projectcalico.org", "projectcalico.org"]);
    let only_v3 = user_of(&server, "only-v3", &["projectcalico.org"]);
    host.block_on(async || {
        let store = open(&both, None, PATIENT);
        assert_fails(store.entry(&Key::IpamConfig).await, Error::Misconfigured, &["ipamconfigs", "deploy/crds.yaml"]);
        assert_fails(store.list(Scope::Pools, Detail::Keys).await, Error::Misconfigured, &["deploy/crds.yaml"]);
        assert_fails(store.block_cidrs(None).await, Error::Misconfigured, &["deploy/crds.yaml"]);
        assert_fails(create_handle(&store, "a").await, Error::Misconfigured, &["deploy/crds.yaml"]);

        install_v3_crds(&server);
        crate::contract::each_kind_reads_back_as_it_was_written(&open(&both, None, PATIENT)).await;
        assert_eq!(server.list(&format!("{V3}/ipamconfigurations")).len(), 1);
        // The first request is a write here, so its body is built again for the other group.
        let write = Write::create(affinity_key("b", "10.0.0.0/30"), &Affinity::default());
        commit_one(&open(&only_v3, None, PATIENT), write).await.unwrap();
        assert_eq!(server.get(&format!("{V3}/blockaffinities/b-10-0-0-0-30"))["spec"]["deleted"], false);
        let pinned = open(&both, Some(ApiGroup::V1), PATIENT);
        assert_fails(pinned.entry(&Key::IpamConfig).await, Error::Misconfigured, &["crd.projectcalico.org/v1"]);

        server.install_crds();
        assert_eq!(open(&both, None, PATIENT).entry(&Key::IpamConfig).await.unwrap(), None);
        assert!(open(&both, Some(ApiGroup::V3), PATIENT).entry(&Key::IpamConfig).await.unwrap().is_some());
        assert_fails(
            open(&only_v3, None, PATIENT).entry(&Key::IpamConfig).await,
            Error::Denied,
            &["crd.projectcalico.org"],
        );

        a_list_goes_on_after_its_token_expires(&server, &both).await;
    });
}

async fn a_list_goes_on_after_its_token_expires(server: &ApiServer, settings: &KubernetesSettings) {
    create_blocks(&open(settings, None, PATIENT), 38).await;
    let backend = KubernetesBackend::new(Api::new(settings, PATIENT).unwrap(), None);
    let first = backend.list(&Scope::Blocks, Detail::Values, None).await.unwrap();

    // The server caches recent snapshots for minutes, so the token is made older than the cache.
    let mut token: Value =
        serde_json::from_slice(&BASE64URL_NOPAD.decode(first.next.unwrap().as_bytes()).unwrap()).unwrap();
    run(server.etcd().etcdctl().args(["compact", &token["rv"].to_string()]));
    token["rv"] = json!(2);
    let token = BASE64URL_NOPAD.encode(token.to_string().as_bytes());
    assert_eq!(server.request("GET", &format!("{V1}/ipamblocks?limit=1&continue={token}"), &Value::Null).0, 410);

    let rest = backend.list(&Scope::Blocks, Detail::Values, Some(&token)).await.unwrap();
    assert_eq!((first.entries.len(), rest.entries.len(), rest.next), (32, 6, None));
    assert_eq!(backend.block_cidrs(None, Some(&token)).await.unwrap().0.len(), 6);
}
