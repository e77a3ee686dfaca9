//! Runs `tortiectl`, and judges how it ended.

use std::process::Command;

use serde_json::Value;
use tortie_tests::{Datastore, Site, User, binary, output_with_input};

/// On the first node, with the site's datastore named, and every right in its cluster if it has one.
pub fn tortiectl(site: &Site) -> Command {
    let mut command = site.node.command(binary("tortiectl"));
    if site.has_api() {
        command.env("KUBECONFIG", site.api().kubeconfig(User::Admin));
    }
    match site.datastore {
        Datastore::Local => command.env("DATASTORE_TYPE", "local"),
        Datastore::Etcd => command.env("ETCD_ENDPOINTS", site.etcd().endpoints().join(",")),
        Datastore::Kubernetes => command.env("DATASTORE_TYPE", "kubernetes"),
    };
    command
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// `arguments` are split at spaces.
pub fn ran(command: &mut Command, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
    let output = output_with_input(command.args(arguments.split(' ')), input.as_ref());
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn ctl(site: &Site, arguments: &str) -> Ran {
    ran(&mut tortiectl(site), arguments, "")
}

impl Ran {
    /// Errors belong on standard error.
    #[track_caller]
    pub fn ends(&self, code: i32, mentions: &[&str]) -> &Self {
        let text = if code < 2 { format!("{}{}", self.stdout, self.stderr) } else { self.stderr.clone() };
        assert!(self.code == code && mentions.iter().all(|words| text.contains(words)), "{mentions:?}: {self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
