//! A real etcd cluster.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Mutex;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Authority, Daemon, Host, Identity, run, run_with_input, scratch};

#[derive(Clone, Copy, Debug)]
pub struct EtcdOptions {
    pub members: usize,
    /// Serves HTTPS, and demands a client certificate.
    pub tls: bool,
    /// Demands a login. [`Etcd::USER`] may read and write under `/calico/`.
    pub password: bool,
}

impl Default for EtcdOptions {
    fn default() -> Self {
        Self { members: 1, tls: false, password: false }
    }
}

pub struct Etcd {
    members: Vec<Member>,
    tls: Option<EtcdTls>,
    password: bool,
    host: Host,
}

pub struct EtcdTls {
    pub authority: Authority,
    pub client: Identity,
    server: Identity,
}

struct Member {
    daemon: Mutex<Option<Daemon>>,
    client: SocketAddr,
    peer: SocketAddr,
    data: TempDir,
}

impl Etcd {
    pub const USER: &str = "tortie";
    pub const PASSWORD: &str = "open-sesame";

    /// One member, plain HTTP, no login.
    pub fn start(host: &Host) -> Self {
        Self::start_with(host, EtcdOptions::default())
    }

    pub fn start_with(host: &Host, options: EtcdOptions) -> Self {
        let member = |_| Member {
            daemon: Mutex::new(None),
            client: host.unused_port(),
            peer: host.unused_port(),
            data: scratch("etcd"),
        };
        let tls = options.tls.then(Authority::new).map(|authority| EtcdTls {
            client: authority.client(Self::USER),
            server: authority.server("etcd", &[host.address().into()]),
            authority,
        });
        let mut etcd =
            Self { members: (0..options.members).map(member).collect(), tls, password: false, host: host.clone() };
        etcd.restart();
        if options.password {
            etcd.demand_login();
        }
        etcd
    }

    pub fn tls(&self) -> &EtcdTls {
        self.tls.as_ref().expect("an etcd started with TLS")
    }

    pub fn address(&self, member: usize) -> SocketAddr {
        self.members[member].client
    }

    pub fn endpoints(&self) -> Vec<String> {
        self.members.iter().map(|member| self.url(member.client)).collect()
    }

    /// The keys that lead a network config here.
    pub fn config(&self) -> Value {
        let mut config = json!({"datastore_type": "etcdv3", "etcd_endpoints": self.endpoints().join(",")});
        if let Some(tls) = &self.tls {
            config["etcd_ca_cert_file"] = json!(tls.authority.ca_file());
            config["etcd_cert_file"] = json!(tls.client.cert_file);
            config["etcd_key_file"] = json!(tls.client.key_file);
        }
        if self.password {
            config["etcd_username"] = json!(Self::USER);
            config["etcd_password"] = json!(Self::PASSWORD);
        }
        config
    }

    /// Kills every member. The data stays.
    pub fn stop(&self) {
        (0..self.members.len()).for_each(|member| self.stop_member(member));
    }

    pub fn stop_member(&self, member: usize) {
        *self.members[member].daemon.lock().unwrap() = None;
    }

    /// Starts the members that are stopped, and waits until each of them serves.
    pub fn restart(&self) {
        let mut daemons: Vec<_> = self.members.iter().map(|member| member.daemon.lock().unwrap()).collect();
        for (index, daemon) in daemons.iter_mut().enumerate() {
            daemon.get_or_insert_with(|| self.host.spawn(self.server(index)));
        }
        for (daemon, member) in daemons.iter_mut().zip(&self.members) {
            let daemon = daemon.as_mut().unwrap();
            daemon.wait_until_listening(member.client);
            daemon.wait_until("to serve", || {
                self.etcdctl_at(&[member.client]).args(["get", "/"]).output().unwrap().status.success()
            });
        }
    }

    /// A copy of a lone member's data. The member is stopped meanwhile.
    pub fn backup(&self) -> TempDir {
        let backup = scratch("backup");
        self.stop();
        run(Command::new("cp").arg("-a").arg(self.members[0].data.path().join("member")).arg(backup.path()));
        self.restart();
        backup
    }

    /// Takes the member back to a backup, its revision included.
    pub fn restore(&self, backup: &TempDir) {
        let data = self.members[0].data.path();
        self.stop();
        std::fs::remove_dir_all(data.join("member")).unwrap();
        run(Command::new("cp").arg("-a").arg(backup.path().join("member")).arg(data));
        self.restart();
    }

    /// The index of the member that leads.
    pub fn leader(&self) -> usize {
        crate::wait_for("a leader", || {
            self.running().into_iter().find_map(|address| {
                let output =
                    self.etcdctl_at(&[address]).args(["endpoint", "status", "--write-out=json"]).output().unwrap();
                let status = &serde_json::from_slice::<Value>(&output.stdout).ok()?[0]["Status"];
                let leads = !status["leader"].is_null() && status["leader"] == status["header"]["member_id"];
                self.members.iter().position(|member| leads && member.client == address)
            })
        })
    }

    /// etcdctl, with every right, aimed at the members that are running.
    pub fn etcdctl(&self) -> Command {
        self.etcdctl_at(&self.running())
    }

    pub fn put(&self, key: &str, value: impl AsRef<[u8]>) {
        match value.as_ref() {
            b"" => run(self.etcdctl().args(["put", key, ""])),
            value => run_with_input(self.etcdctl().args(["put", key]), value),
        };
    }

    pub fn delete_prefix(&self, prefix: &str) {
        run(self.etcdctl().args(["del", "--prefix", prefix]));
    }

    pub fn list(&self, prefix: &str) -> BTreeMap<String, Vec<u8>> {
        let reply: Value =
            serde_json::from_str(&run(self.etcdctl().args(["get", "--prefix", prefix, "--write-out=json"]))).unwrap();
        let decode = |text: &Value| data_encoding::BASE64.decode(text.as_str().unwrap_or_default().as_bytes()).unwrap();
        let pairs = reply["kvs"].as_array().into_iter().flatten();
        pairs.map(|pair| (String::from_utf8(decode(&pair["key"])).unwrap(), decode(&pair["value"]))).collect()
    }

    fn running(&self) -> Vec<SocketAddr> {
        self.members
            .iter()
            .filter(|member| member.daemon.lock().unwrap().is_some())
            .map(|member| member.client)
            .collect()
    }

    fn url(&self, address: SocketAddr) -> String {
        format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" })
    }

    fn etcdctl_at(&self, addresses: &[SocketAddr]) -> Command {
        let urls: Vec<_> = addresses.iter().map(|address| self.url(*address)).collect();
        let mut command = self.host.command("etcdctl");
        command.args(["--endpoints", &urls.join(","), "--dial-timeout=30s", "--command-timeout=30s"]);
        if let Some(tls) = &self.tls {
            command.arg("--cacert").arg(tls.authority.ca_file());
            command.arg("--cert").arg(&tls.client.cert_file).arg("--key").arg(&tls.client.key_file);
        }
        if self.password {
            command.args(["--user", "root:root"]);
        }
        command
    }

    fn server(&self, index: usize) -> Command {
        let member = &self.members[index];
        let cluster: Vec<_> =
            self.members.iter().enumerate().map(|(n, member)| format!("m{n}=http://{}", member.peer)).collect();
        let (client, peer) = (self.url(member.client), format!("http://{}", member.peer));
        let mut command = self.host.command(std::env::var("TORTIE_TEST_ETCD").unwrap_or_else(|_| "etcd".to_owned()));
        command.args(["--name", &format!("m{index}"), "--initial-cluster", &cluster.join(","), "--bcrypt-cost=4"]);
        command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.arg("--data-dir").arg(member.data.path());
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        if self.members.len() == 1 {
            // A lone member cannot lose an election, and starts sooner with a short one.
            command.args(["--heartbeat-interval=20", "--election-timeout=100"]);
        }
        if let Some(tls) = &self.tls {
            command.arg("--client-cert-auth").arg("--trusted-ca-file").arg(tls.authority.ca_file());
            command.arg("--cert-file").arg(&tls.server.cert_file).arg("--key-file").arg(&tls.server.key_file);
        }
        command
    }

    fn demand_login(&mut self) {
        let (user, password) = (Self::USER, Self::PASSWORD);
        for line in [
            "user add root:root",
            "role add root",
            "user grant-role root root",
            &format!("user add {user}:{password}"),
            "role add calico",
            "role grant-permission calico --prefix readwrite /calico/",
            &format!("user grant-role {user} calico"),
            "auth enable",
        ] {
            run(self.etcdctl().args(line.split(' ')));
        }
        self.password = true;
    }
}
