//! The client on its own: Pods, patches and creates.

use serde_json::{Value, json};
use tortie_datastore::Error;
use tortie_datastore::kubernetes::{Api, ApiPath, Patched};
use tortie_tests::{ApiServer, User};

use super::{settings, with_server};
use crate::fixtures::*;

fn api(server: &ApiServer, user: User) -> Api {
    Api::new(&settings(server.kubeconfig(user)), PATIENT).unwrap()
}

fn pod() -> Value {
    json!({"metadata": {"name": "web"}, "spec": {"containers": [{"name": "web", "image": "none"}]}})
}

#[test]
fn a_patch_tells_a_stale_or_replaced_pod_from_a_missing_one() {
    with_server(async |_, server| {
        let old = server.apply("/api/v1/namespaces/default/pods", &pod())["metadata"].take();
        let (api, path) = (api(server, User::Plugin), ApiPath::pod_status("default", "web"));
        let annotate = async |mut metadata: Value, note: &str| {
            metadata["annotations"] = json!({"note": note});
            api.patch(&path, &json!({"metadata": metadata})).await.unwrap()
        };
        let both = json!({"uid": old["uid"], "resourceVersion": old["resourceVersion"]});
        assert_eq!(annotate(both.clone(), "first").await, Patched::Applied);
        assert_eq!(annotate(both, "stale").await, Patched::Conflict);
        assert_eq!(annotate(json!({"uid": "0e6a1d52-3c7b-4f19-8d44-91b7a5c2e603"}), "other").await, Patched::Conflict);
        let found: Value = api.get(&ApiPath::pod("default", "web")).await.unwrap().unwrap();
        assert_eq!(found["metadata"]["annotations"]["note"], "first");

        server.must("DELETE", "/api/v1/namespaces/default/pods/web?gracePeriodSeconds=0", &Value::Null);
        assert_eq!(annotate(json!({}), "late").await, Patched::Gone);
    });
}

#[test]
fn a_name_never_leads_to_another_object() {
    with_server(async |_, server| {
        server.apply("/api/v1/namespaces/default/pods", &pod());
        let api = api(server, User::Admin);
        for name in ["", ".", "..", "web/status", "web%2Fstatus", "web?x=1", "web#", "web ", "w\u{e9}b\n"] {
            assert_eq!(api.get::<Value>(&ApiPath::pod("default", name)).await.unwrap(), None, "{name:?}");
            assert_eq!(api.patch(&ApiPath::pod_status("default", name), &json!({})).await.unwrap(), Patched::Gone);
        }
        assert!(api.get::<Value>(&ApiPath::namespace("default")).await.unwrap().is_some());
    });
}

#[test]
fn create_gives_the_new_object_and_never_replaces_an_old_one() {
    with_server(async |_, server| {
        let (api, pods) = (api(server, User::Admin), ApiPath::new(["api", "v1", "namespaces", "default", "pods"]));
        let created: Value = api.create(&pods, &pod()).await.unwrap().unwrap();
        assert!(created["metadata"]["uid"].is_string());
        assert_eq!(api.create::<Value>(&pods, &pod()).await.unwrap(), None);
        let invalid = api.create::<Value>(&pods, &json!({"metadata": {"name": "empty"}})).await;
        assert_fails(invalid, Error::Rejected, &["spec.containers"]);
    });
}
