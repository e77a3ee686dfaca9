//! A watch that lags and gives no sign of it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tortie_tests::{Datastore, Host, User, merged, wait_until};

use super::scene::{PODS, POLICIES, Running, Scene, app, labelled, talks};

/// Relays plain HTTP, and holds back the replies to any watch of one resource.
struct Relay {
    address: SocketAddr,
    held: Arc<Mutex<Option<&'static str>>>,
}

impl Relay {
    fn start(host: &Host, upstream: SocketAddr) -> Self {
        let listener = host.enter(|| TcpListener::bind((host.address(), 0))).unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), held: Arc::default() };
        let (host, held) = (host.clone(), relay.held.clone());
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let Ok(server) = host.enter(|| TcpStream::connect(upstream)) else { return };
                let (request, held) = (Arc::new(Mutex::new(String::new())), held.clone());
                let last_request = request.clone();
                pump(&client, &server, move |bytes| *request.lock().unwrap() = String::from_utf8_lossy(bytes).into());
                pump(&server, &client, move |_| {
                    let request = last_request.lock().unwrap().clone();
                    let is_held =
                        |resource: &str| request.contains(&format!("/{resource}?")) && request.contains("watch=");
                    wait_until("the watch to be let go", || !held.lock().unwrap().is_some_and(is_held));
                });
            }
        });
        relay
    }

    fn hold(&self, resource: Option<&'static str>) {
        *self.held.lock().unwrap() = resource;
    }
}

fn pump(from: &TcpStream, to: &TcpStream, before_passing: impl Fn(&[u8]) + Send + 'static) {
    let (mut from, mut to, mut buffer) = (from.try_clone().unwrap(), to.try_clone().unwrap(), [0; 8192]);
    thread::spawn(move || {
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            before_passing(&buffer[..length]);
            let _ = to.write_all(&buffer[..length]);
        }
    });
}

#[test]
fn an_add_from_the_datastore_waits_for_whatever_was_written_before_it() {
    an_add_waits_for_whichever_watch_is_behind(false);
}

#[test]
fn an_add_from_the_reserve_waits_for_whatever_was_written_before_its_pod() {
    an_add_waits_for_whichever_watch_is_behind(true);
}

fn an_add_waits_for_whichever_watch_is_behind(has_reserve: bool) {
    let mut scene = Scene::without_agent(Datastore::Etcd);
    let api = scene.site.api();
    let (_plain_http, upstream) = api.plain_http(User::Admin);
    let relay = Relay::start(api.host(), upstream);
    let kubeconfig = api.kubeconfig_with(&format!("http://{}", relay.address), json!({}));
    scene.start_agent(&[
        ("KUBECONFIG", kubeconfig.to_str().unwrap()),
        ("TORTIE_RESERVE", if has_reserve { "16" } else { "0" }),
    ]);
    scene.api.must("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "shop", "labels": {"app": "trusted"}}}));
    let from_trusted = json!([{"from": [{"namespaceSelector": app("trusted")}]}, {"from": [{"podSelector": {}}]}]);
    scene.put_policy("web", json!({"podSelector": app("web"), "ingress": from_trusted}));
    let closing = |name| json!({"podSelector": app(name), "policyTypes": ["Egress"]});
    scene.put_policy("closed", closing("closed"));
    scene.put_policy("deleted-closed", closing("deleted"));
    scene.put_policy("deleted", json!({"podSelector": app("deleted"), "egress": [{}]}));
    let (web, node, config) = (scene.start("web"), &scene.site.node, &scene.config);

    // Each change takes away access that the pod would have by what the agent last saw.
    let created = json!({"metadata": {"name": "created"}, "spec": closing("created")});
    for (resource, name, namespace, method, path, body) in [
        ("networkpolicies", "created", "default", "POST", POLICIES.to_owned(), created),
        ("networkpolicies", "deleted", "default", "DELETE", format!("{POLICIES}/deleted"), Value::Null),
        ("pods", "relabelled", "default", "PATCH", format!("{PODS}/relabelled"), labelled("closed")),
        ("namespaces", "moved", "shop", "PATCH", "/api/v1/namespaces/shop".to_owned(), labelled("distrusted")),
    ] {
        let create = |patch| scene.sandbox(node, name, merged(&patch, json!({"metadata": {"namespace": namespace}})));
        let older = (!has_reserve).then(|| {
            let sandbox = create(json!({}));
            scene.wait_for("pods", &scene.site.api().get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")));
            sandbox
        });
        let links = node.pod_links().len();
        relay.hold(Some(resource));
        let is_born_changed = has_reserve && resource == "pods";
        if !is_born_changed {
            scene.api.must(method, &path, &body);
        }
        let sandbox = older.unwrap_or_else(|| create(if is_born_changed { body } else { json!({}) }));
        thread::scope(|scope| {
            let first_packet = scope.spawn(|| talks(&Running::add(node, config, sandbox), &web, 80));
            wait_until("the ADD to make its link", || first_packet.is_finished() || node.pod_links().len() > links);
            // Time for an ADD that did not wait to return.
            thread::sleep(Duration::from_millis(400));
            relay.hold(None);
            assert!(!first_packet.join().unwrap(), "{name}");
        });
    }
}
