//! A real kube-apiserver with RBAC on, and no controllers or nodes.

mod session;
mod shared;
mod users;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

pub use session::Session;
pub use shared::SharedApiServer;
pub use users::User;

use crate::{Authority, Daemon, Etcd, Host, Identity, run, scratch, workspace};

/// The address of the `kubernetes` Service.
const SERVICE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 1);

pub struct ApiServer {
    flags: Vec<String>,
    daemon: Mutex<Option<Daemon>>,
    address: SocketAddr,
    authority: Authority,
    identity: Identity,
    etcd: Etcd,
    dir: TempDir,
    host: Host,
}

impl ApiServer {
    /// A server with every [`User`] and no CRD. It takes seconds: prefer [`SharedApiServer`].
    pub fn start(host: &Host) -> Self {
        // That admission plugin would refuse every pod: no controller is here to make the default service accounts.
        Self::start_with(host, &["--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount"])
    }

    /// For a cluster that has controllers. `flags` go last on the command line.
    pub fn start_with(host: &Host, flags: &[&str]) -> Self {
        let (authority, dir) = (Authority::new(), scratch("apiserver"));
        let identity = authority.server("apiserver", &[host.address().into(), SERVICE_ADDRESS.into()]);
        fs::write(dir.path().join("tokens.csv"), users::token_file()).unwrap();
        let (address, etcd) = (host.unused_port(), Etcd::start(host));
        let flags = flags.iter().map(ToString::to_string).collect();
        let server =
            Self { flags, daemon: Mutex::new(None), address, authority, identity, etcd, dir, host: host.clone() };
        server.restart();
        users::create_roles(&server);
        server
    }

    /// Creates `deploy/crds.yaml`.
    pub fn install_crds(&self) {
        let file = workspace().join("deploy/crds.yaml");
        run(self.kubectl().args(["create", "--validate=false", "--filename"]).arg(&file));
        crate::wait_until("the CRDs to be established", || {
            let established = |condition: &Value| condition["type"] == "Established" && condition["status"] == "True";
            let crds = self.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
            crds.iter().all(|crd| crd["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(established)))
        });
        // For a CRD's first five seconds the server holds each create back by two, which would pass for our slowness.
        thread::sleep(Duration::from_secs(5));
    }

    pub fn stop(&self) {
        *self.daemon.lock().unwrap() = None;
    }

    /// Starts the server if it is stopped, and waits until it is ready.
    pub fn restart(&self) {
        let mut daemon = self.daemon.lock().unwrap();
        daemon
            .get_or_insert_with(|| self.host.spawn(self.server()))
            .wait_until("to be ready", || matches!(self.send("GET", "/readyz", &Value::Null), Ok((200, _))));
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// It signed the server's certificate, and the server takes a client certificate from it for the user it names.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// The server's certificate. Its key also signs service account tokens.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// A kubeconfig file with the user's token.
    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.kubeconfig_with(&self.url(), json!({"token": user.token()}))
    }

    /// A kubeconfig file with this URL and this `user` section.
    pub fn kubeconfig_with(&self, url: &str, user: Value) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": self.authority.ca_file()}}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        let path = TempDir::new_in(self.dir.path()).unwrap().keep().join("kubeconfig");
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// kubectl, with every right.
    pub fn kubectl(&self) -> Command {
        let mut command = self.host.command("kubectl");
        command.env("KUBECONFIG", self.kubeconfig(User::Admin));
        command
    }

    /// Serves the API over plain HTTP with the user's rights, so that a [`crate::Proxy`] can tell requests apart.
    pub fn plain_http(&self, user: User) -> (Daemon, SocketAddr) {
        let address = self.host.unused_port();
        let mut command = self.host.command("kubectl");
        command.env("KUBECONFIG", self.kubeconfig(user)).args(["proxy", "--accept-hosts=.*"]);
        command.args([format!("--address={}", address.ip()), format!("--port={}", address.port())]);
        let mut daemon = self.host.spawn(command);
        daemon.wait_until_listening(address);
        (daemon, address)
    }

    /// One request with every right, giving the status and body. A PATCH is a merge patch.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        self.send(method, path, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    /// The same, for a request that must succeed.
    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, reply) = self.request(method, path, body);
        assert!(status < 300, "{method} {path}: {status} {reply}");
        reply
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.must("GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).unwrap()
    }

    /// Creates an object in a collection, or merges it into the one of that name.
    #[track_caller]
    pub fn apply(&self, collection: &str, object: &Value) -> Value {
        match self.request("POST", collection, object) {
            (409, _) => {
                self.must("PATCH", &format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap()), object)
            }
            (..300, created) => created,
            (status, reply) => panic!("POST {collection}: {status} {reply}"),
        }
    }

    fn send(&self, method: &str, path: &str, body: &Value) -> Result<(u16, Value), kube::Error> {
        let mut config = kube::Config::new(self.url().parse().unwrap());
        config.accept_invalid_certs = true;
        config.read_timeout = Some(Duration::from_secs(90));
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("authorization", format!("Bearer {}", User::Admin.token()))
            .header("content-type", if method == "PATCH" { "application/merge-patch+json" } else { "application/json" })
            .body(if body.is_null() { Vec::new() } else { body.to_string().into_bytes() }.into())
            .unwrap();
        self.host.block_on(async move || {
            let (head, body) = kube::Client::try_from(config)?.send(request).await?.into_parts();
            let bytes = body.collect_bytes().await?;
            Ok((
                head.status.as_u16(),
                serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()),
            ))
        })
    }

    fn server(&self) -> Command {
        let mut command = self.host.command("kube-apiserver");
        command.args([
            &format!("--etcd-servers={}", self.etcd.endpoints()[0]),
            &format!("--bind-address={}", self.address.ip()),
            &format!("--advertise-address={}", self.address.ip()),
            &format!("--secure-port={}", self.address.port()),
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
        ]);
        for (flag, path) in [
            ("--tls-cert-file", &self.identity.cert_file),
            ("--tls-private-key-file", &self.identity.key_file),
            ("--service-account-key-file", &self.identity.cert_file),
            ("--service-account-signing-key-file", &self.identity.key_file),
            ("--client-ca-file", &self.authority.ca_file()),
            ("--token-auth-file", &self.dir.path().join("tokens.csv")),
        ] {
            command.arg(flag).arg(path);
        }
        command.args(&self.flags);
        command
    }
}
