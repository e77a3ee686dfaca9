//! What the kernel holds in a host's or a pod's network namespace.

use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::{Host, run};

pub trait Inspect {
    /// A command that will run in the namespace.
    fn exec(&self, program: &Path) -> Command;

    /// Runs a shell line that must succeed, and returns its output.
    #[track_caller]
    fn sh(&self, line: &str) -> String {
        run(self.exec("sh".as_ref()).args(["-ec", line]))
    }

    /// The output of `ip -json -details ARGUMENTS`.
    #[track_caller]
    fn ip(&self, arguments: &str) -> Vec<Value> {
        let output = run(self.exec("ip".as_ref()).args(["-json", "-details"]).args(arguments.split(' ')));
        serde_json::from_str(&output).unwrap()
    }

    /// A link's index, MAC and addresses, which tell whether it was made anew.
    fn identity(&self, link: &str) -> (Value, Value, Vec<String>) {
        let found = self.link(link).unwrap();
        (found["ifindex"].clone(), found["address"].clone(), self.addresses(link))
    }

    /// A link, with its addresses under `addr_info`.
    fn link(&self, name: &str) -> Option<Value> {
        self.ip("address").into_iter().find(|link| link["ifname"] == name)
    }

    /// The names of its links, but for those that a new namespace may have by itself.
    fn links(&self) -> Vec<String> {
        let links = self.ip("link").into_iter();
        let made = links.filter(|link| {
            ["veth", "bridge", "macvlan", "ifb"].iter().any(|kind| link["linkinfo"]["info_kind"] == *kind)
        });
        made.map(|link| text(&link["ifname"])).collect()
    }

    /// A link's global addresses, as `10.0.0.1/32`.
    #[track_caller]
    fn addresses(&self, name: &str) -> Vec<String> {
        let link = self.link(name).unwrap_or_else(|| panic!("there is no link {name}"));
        let global = link["addr_info"].as_array().unwrap().iter().filter(|address| address["scope"] == "global");
        global.map(|address| format!("{}/{}", text(&address["local"]), address["prefixlen"])).collect()
    }

    /// The main table's routes that the kernel did not add itself, sorted, as `DST[ via GATEWAY] dev LINK`.
    fn routes(&self) -> Vec<String> {
        let routes = [self.ip("-4 route"), self.ip("-6 route")].concat();
        let line = |route: &Value| {
            let via = route["gateway"].as_str().map(|gateway| format!(" via {gateway}")).unwrap_or_default();
            format!("{}{via} dev {}", text(&route["dst"]), text(&route["dev"]))
        };
        let mut lines: Vec<_> = routes.iter().filter(|route| route["protocol"] != "kernel").map(line).collect();
        lines.sort();
        lines
    }

    /// A value under `/proc/sys/net`, such as `ipv4/ip_forward`.
    #[track_caller]
    fn sysctl(&self, path: &str) -> String {
        run(self.exec("cat".as_ref()).arg(format!("/proc/sys/net/{path}"))).trim().to_owned()
    }

    /// Whether a single ping is answered: there is no second try.
    fn pings(&self, address: IpAddr) -> bool {
        let mut ping = self.exec("ping".as_ref());
        ping.args(["-n", "-c1", "-W5", &address.to_string()]).output().unwrap().status.success()
    }
}

impl Inspect for Host {
    fn exec(&self, program: &Path) -> Command {
        self.command(program)
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
