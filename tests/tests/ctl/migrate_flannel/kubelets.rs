//! As much of the kubelets and the DaemonSet controller as a migration needs. What the pods would run is real.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tortie_tests::{Agent, Node, Site, binary};

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
pub const CONF_DIR: &str = "/var/lib/net.d";

pub struct Kubelet {
    pub node: Node,
    agent: Mutex<Option<Agent>>,
    /// Of the last errand.
    log: Arc<Mutex<Vec<u8>>>,
}

impl Kubelet {
    pub fn register(site: &Site, node: Node, pod_cidrs: &[String]) -> Self {
        let (listener, log) = (node.enter(|| TcpListener::bind("0.0.0.0:10250").unwrap()), Arc::default());
        serve_log(site, listener, Arc::downgrade(&log));
        let path = format!("/api/v1/nodes/{}", node.name());
        site.api().must("PATCH", &path, &json!({"spec": {"podCIDR": pod_cidrs.first(), "podCIDRs": pod_cidrs}}));
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": node.address()}],
            "conditions": [{"type": "Ready", "status": "True"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        });
        site.api().must("PATCH", &format!("{path}/status"), &json!({"status": status}));
        Self { node, agent: Mutex::new(None), log }
    }

    pub fn waiting_errands(&self, site: &Site) -> Vec<Value> {
        let fields = format!("spec.nodeName={},status.phase=Pending", self.node.name());
        site.api().list(&format!("{PODS}?labelSelector=tortie/errand&fieldSelector={fields}"))
    }

    /// One pass, which ends with the errands. `config` is what the installer writes.
    pub fn sync(&self, site: &Site, variables: &BTreeMap<&str, String>, config: &Value, errands: &[Value]) {
        let (api, name) = (site.api(), self.node.name());
        let variables: Vec<_> = variables.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let is_wanted = api.get(&format!("/api/v1/nodes/{name}"))["metadata"]["labels"]["tortie/network"] == "tortie";
        let mut agent = self.agent.lock().unwrap();
        if is_wanted && agent.is_none() {
            self.node.write(format!("{CONF_DIR}/10-tortie.conflist"), config.to_string());
            *agent = Some(site.agent(&self.node, &variables));
            let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "tortie", "uid": "1"});
            let spec = json!({"nodeName": name, "hostNetwork": true, "containers": [{"name": "a", "image": "a"}]});
            api.must("POST", PODS, &json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}));
            let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
            api.must("PATCH", &format!("{PODS}/{name}/status"), &ready);
        } else if !is_wanted && agent.take().is_some() {
            api.must("DELETE", &format!("{PODS}/{name}?gracePeriodSeconds=0"), &Value::Null);
        }
        errands.iter().for_each(|pod| self.run_errand(site, &variables, pod));
    }

    fn run_errand(&self, site: &Site, variables: &[(&str, &str)], pod: &Value) {
        let words: Vec<String> = serde_json::from_value(pod["spec"]["containers"][0]["command"].clone()).unwrap();
        let mut command = self.node.command(binary(&words[0]));
        let model = site.agent_command(&self.node, variables);
        command.envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let output = command.args(words[1..].iter().map(|it| if it == "/node" { "/" } else { it })).output().unwrap();
        *self.log.lock().unwrap() = [output.stdout, output.stderr].concat();
        let state = json!({"terminated": {"exitCode": output.status.code().unwrap()}});
        let container = json!({"name": "errand", "image": "a", "imageID": "", "state": state});
        let status = json!({"status": {"phase": "Succeeded", "containerStatuses": [container]}});
        site.api().must("PATCH", &format!("{PODS}/{}/status", pod["metadata"]["name"].as_str().unwrap()), &status);
    }
}

fn serve_log(site: &Site, listener: TcpListener, log: std::sync::Weak<Mutex<Vec<u8>>>) {
    let identity = site.api().identity();
    let chain = vec![CertificateDer::from_pem_file(&identity.cert_file).unwrap()];
    #[expect(deprecated, reason = "ring is the only provider that we build")]
    let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(chain, PrivateKeyDer::from_pem_file(&identity.key_file).unwrap()).unwrap());
    std::thread::spawn(move || {
        for (stream, log) in listener.incoming().map_while(|stream| stream.ok().zip(log.upgrade())) {
            let mut stream = rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), stream);
            BufReader::new(&mut stream).lines().map_while(Result::ok).find(String::is_empty);
            let body = log.lock().unwrap().clone();
            let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(&[head.as_bytes(), &body].concat()).and_then(|()| stream.flush());
        }
    });
}
