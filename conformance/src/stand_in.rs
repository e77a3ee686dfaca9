//! A stand-in IPAM plugin, which records how it is called and fails on request. It is this binary under another name.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::protocol::{Runtime, Verb, Version};
use crate::verdict::{Verdict, not_applicable};

const NAME: &str = "cni-conformance-ipam";
const FOLDER: &str = "/run/cni-conformance/stand-in";
const CALLS: &str = "/run/cni-conformance/stand-in/calls";
const FAILING_VERB: &str = "/run/cni-conformance/stand-in/failing-verb";

/// From the range set aside for testing network devices.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 77);
const GATEWAY: &str = "198.18.0.1";
pub const LOG_LINE: &str = "a log line from the stand-in IPAM plugin";

#[derive(Serialize, Deserialize)]
pub struct Received {
    pub env: BTreeMap<String, String>,
    pub config: Value,
}

/// The network's first plugin alone, delegating to the stand-in.
pub struct StandIn {
    pub runtime: Runtime,
}

impl StandIn {
    pub fn install(runtime: &Runtime) -> Verdict<Self> {
        if runtime.network.first.ipam().is_none() {
            return not_applicable("the configuration has no ipam.type");
        }
        fs::create_dir_all(FOLDER)?;
        // A copy, since a plugin may follow a link and so lose the name.
        fs::copy("/proc/self/exe", Path::new(FOLDER).join(NAME))?;
        File::create(CALLS)?;
        let mut runtime = runtime.clone();
        runtime.plugin_dirs.push(FOLDER.into());
        runtime.network.first.keys.insert("ipam".to_owned(), json!({"type": NAME}));
        runtime.network.chained.clear();
        Ok(Self { runtime })
    }

    pub fn fail_on(&self, verb: Verb) -> io::Result<()> {
        fs::write(FAILING_VERB, verb.as_str())
    }

    /// Its latest call with this verb.
    pub fn received(&self, verb: Verb) -> io::Result<Option<Received>> {
        let calls = fs::read_to_string(CALLS)?;
        let calls: Vec<Received> = calls.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        Ok(calls.into_iter().rfind(|call| call.env.get("CNI_COMMAND").is_some_and(|name| name == verb.as_str())))
    }
}

impl Drop for StandIn {
    /// The DELs that follow a check have to get through, or a real datastore keeps what the plugin wrote.
    fn drop(&mut self) {
        let _ = fs::remove_file(FAILING_VERB);
    }
}

pub fn is_this_process() -> bool {
    std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with(NAME))
}

pub fn serve() -> anyhow::Result<ExitCode> {
    let env = std::env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string()));
    let call = Received { env: env.collect(), config: serde_json::from_reader(io::stdin()).unwrap_or_default() };
    File::options().append(true).open(CALLS)?.write_all(format!("{}\n", serde_json::to_string(&call)?).as_bytes())?;
    eprintln!("{LOG_LINE}");

    let verb = call.env.get("CNI_COMMAND").map_or("", String::as_str);
    let version = call.config["cniVersion"].as_str().and_then(Version::parse).unwrap_or(Version::LATEST);
    if fs::read_to_string(FAILING_VERB).is_ok_and(|failing| failing == verb) {
        let code = if verb == "STATUS" { 50 } else { 100 };
        println!("{}", json!({"cniVersion": version.as_str(), "code": code, "msg": "the stand-in was told to fail"}));
        return Ok(ExitCode::FAILURE);
    }
    match verb {
        "ADD" => println!("{}", result(version)),
        "VERSION" => {
            let all = Version::ALL.map(Version::as_str);
            println!("{}", json!({"cniVersion": version.as_str(), "supportedVersions": all}));
        }
        _ => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn result(version: Version) -> Value {
    let (address, name) = (format!("{ADDRESS}/24"), version.as_str());
    if !version.has_chaining() {
        json!({"cniVersion": name, "ip4": {"ip": address, "gateway": GATEWAY}})
    } else if version < Version::V1_0_0 {
        json!({"cniVersion": name, "ips": [{"version": "4", "address": address, "gateway": GATEWAY}]})
    } else {
        json!({"cniVersion": name, "ips": [{"address": address, "gateway": GATEWAY}]})
    }
}
