//! `tortie-node`, run on a host as an operator would run it without Kubernetes' help.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::process::Command;
use std::time::Duration;

use crate::{Daemon, Datastore, Host, Site, User, binary};

/// Its default, which is private to each host.
const LISTEN: &str = "127.0.0.1:9641";

/// Killed when dropped. If the test is failing, its log is printed.
pub struct Agent {
    daemon: Daemon,
    host: Host,
}

impl Site {
    /// The agent's command for one of the site's nodes, with an administrator's rights. `variables` come last.
    pub fn agent_command(&self, node: &Host, variables: &[(&str, &str)]) -> Command {
        let mut command = Agent::command(node);
        if self.has_api() {
            command.env("KUBECONFIG", self.api().kubeconfig(User::Admin));
        }
        if self.datastore == Datastore::Etcd {
            command.env("DATASTORE_TYPE", "etcdv3").env("ETCD_ENDPOINTS", self.etcd().endpoints().join(","));
        }
        command.envs(variables.iter().copied());
        command
    }

    /// Starts an agent, and waits until it is ready. For that it needs a pool, or `CALICO_IPV4POOL_CIDR`.
    #[track_caller]
    pub fn agent(&self, node: &Host, variables: &[(&str, &str)]) -> Agent {
        let mut agent = Agent::start(node, self.agent_command(node, variables));
        agent.wait_until_ready();
        agent
    }
}

impl Agent {
    /// With no setting but a root of its own, since a host's `/etc` is the real machine's.
    pub fn command(host: &Host) -> Command {
        let root = host.path(Self::HOST_ROOT);
        std::fs::create_dir_all(&root).unwrap();
        let _ = std::os::unix::fs::symlink("/proc", root.join("proc"));
        let mut command = host.command(binary("tortie-node"));
        command.env("TORTIE_HOST_ROOT", Self::HOST_ROOT);
        command
    }

    pub const HOST_ROOT: &str = "/var/lib/host-root";

    pub fn start(host: &Host, command: Command) -> Self {
        Self { daemon: host.spawn(command), host: host.clone() }
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        let host = self.host.clone();
        self.daemon.wait_until("to be ready", || get(&host, "/readyz").is_some_and(|(status, _)| status == 200));
    }

    /// The status and the body, unless it does not answer.
    pub fn get(&self, path: &str) -> Option<(u16, String)> {
        get(&self.host, path)
    }

    /// Waits until its readiness probe fails with all of these words, and returns what it says.
    #[track_caller]
    pub fn wait_for_problem(&self, mentions: &[&str]) -> String {
        crate::wait_for(&format!("the agent to complain of {mentions:?}"), || {
            let (status, text) = self.get("/readyz")?;
            (status == 503 && mentions.iter().all(|word| text.contains(word))).then_some(text)
        })
    }

    /// The sum of a metric's series whose labels hold all of these, such as `verb="ADD"`. Absent if there is none.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let (_, page) = self.get("/metrics")?;
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let is_it = series.is_empty() || series.starts_with('{');
            (is_it && labels.iter().all(|label| series.contains(label))).then(|| value.parse::<f64>().unwrap())
        };
        page.lines().filter_map(value).reduce(|sum, value| sum + value)
    }
}

fn get(host: &Host, path: &str) -> Option<(u16, String)> {
    let mut stream = host.enter(|| TcpStream::connect(LISTEN)).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

impl Deref for Agent {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}

impl DerefMut for Agent {
    fn deref_mut(&mut self) -> &mut Daemon {
        &mut self.daemon
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the agent of {}: {:?}\n{}", self.host.name(), self.get("/readyz"), self.log());
        }
    }
}
