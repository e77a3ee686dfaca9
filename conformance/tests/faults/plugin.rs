//! A sound plugin: the reference `ptp`, mended wherever it departs from the specification.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Request {
    pub env: BTreeMap<String, String>,
    /// Null if the input is not JSON.
    pub config: Value,
}

#[derive(Default)]
pub struct Response {
    pub failed: bool,
    /// Null prints nothing, and a string prints bare.
    pub output: Value,
    pub stderr: String,
}

impl Request {
    pub fn read() -> Self {
        Self { env: env::vars().collect(), config: serde_json::from_reader(io::stdin()).unwrap_or_default() }
    }

    pub fn var(&self, name: &str) -> &str {
        self.env.get(name).map_or("", String::as_str)
    }

    pub fn is(&self, verb: &str) -> bool {
        self.var("CNI_COMMAND") == verb
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut request = self.clone();
        request.env.insert(name.to_owned(), value.to_owned());
        request
    }

    pub fn with_key(&self, key: &str, value: Value) -> Self {
        let mut request = self.clone();
        request.config[key] = value;
        request
    }

    pub fn send_to(&self, plugin: &str) -> Response {
        let path = env::var("CNI_PATH").map(|path| env::split_paths(&path).collect());
        // VERSION comes with no CNI_PATH.
        let folders: Vec<PathBuf> = path.unwrap_or(vec![concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/cni").into()]);
        let program = folders.iter().map(|folder| folder.join(plugin)).find(|path| path.exists()).unwrap();
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let input = if self.config.is_null() { String::new() } else { self.config.to_string() };
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        Response {
            failed: !output.status.success(),
            output: serde_json::from_slice(&output.stdout).unwrap_or_default(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    pub fn send_to_ipam(&self) -> Response {
        self.send_to(self.config["ipam"]["type"].as_str().unwrap_or("host-local"))
    }

    /// Runs a shell line on the host, with the request's variables, and tells whether it succeeded.
    pub fn shell(&self, line: &str) -> bool {
        let prelude = r#"in_pod() { nsenter --net="$CNI_NETNS" "$@"; }"#;
        let mut command = Command::new("sh");
        command.arg("-c").arg(format!("{prelude}; {line}")).envs(&self.env).output().unwrap().status.success()
    }

    pub fn has_interface(&self) -> bool {
        self.shell(r#"in_pod ip link show dev "$CNI_IFNAME""#)
    }

    pub fn has_netns(&self) -> bool {
        let device = |path: &str| fs::metadata(path).map(|file| file.dev()).ok();
        device(self.var("CNI_NETNS")) == device("/proc/self/ns/net")
    }
}

impl Response {
    pub fn error(code: u32) -> Self {
        Self { failed: true, output: json!({"code": code, "msg": "broken on purpose"}), ..Self::default() }
    }

    pub fn finish(self) -> ExitCode {
        eprint!("{}", self.stderr);
        match self.output {
            Value::Null => {}
            Value::String(text) => println!("{text}"),
            output => println!("{output}"),
        }
        ExitCode::from(u8::from(self.failed))
    }
}

pub fn sound(request: Request) -> Response {
    let mut response = match request.var("CNI_COMMAND") {
        "ADD" => add(&request),
        "DEL" if !request.has_netns() => request.with("CNI_NETNS", "").send_to("ptp"),
        "CHECK" => with_own_addresses_only(&request).send_to("ptp"),
        "GC" => {
            release_unlisted(&request, request.config["name"].as_str().unwrap());
            request.send_to_ipam()
        }
        _ => request.send_to("ptp"),
    };
    if response.failed || request.is("VERSION") {
        response.output["cniVersion"] = request.config["cniVersion"].clone();
    }
    for (words, variable) in [("containerID", "CNI_CONTAINERID"), ("interface name", "CNI_IFNAME")] {
        if response.output["msg"].as_str().is_some_and(|msg| msg.contains(words)) {
            response.output["details"] = variable.into();
        }
    }
    response
}

fn add(request: &Request) -> Response {
    let mut response = request.send_to("ptp");
    if response.failed {
        if !request.has_interface() {
            request.with("CNI_COMMAND", "DEL").send_to_ipam();
        }
    } else if request.config["prevResult"].is_object() {
        let own_interfaces = response.output["interfaces"].as_array().unwrap().len() as u64;
        for list in ["interfaces", "ips", "routes"] {
            for mut item in request.config["prevResult"][list].as_array().unwrap().clone() {
                if let Some(index) = item["interface"].as_u64() {
                    item["interface"] = (index + own_interfaces).into();
                }
                response.output[list].as_array_mut().unwrap().push(item);
            }
        }
    }
    response
}

fn with_own_addresses_only(request: &Request) -> Request {
    let mut result = request.config["prevResult"].clone();
    let interfaces = result["interfaces"].as_array().unwrap();
    let own = interfaces.iter().position(|interface| interface["name"] == request.var("CNI_IFNAME")).unwrap();
    result["ips"].as_array_mut().unwrap().retain(|ip| ip["interface"] == own);
    request.with_key("prevResult", result)
}

/// host-local has no GC. It keeps a file for each address, which starts with the container's id.
pub fn release_unlisted(request: &Request, network: &str) {
    let valid = request.config["cni.dev/valid-attachments"].as_array().unwrap();
    for entry in fs::read_dir(format!("/var/lib/cni/networks/{network}")).into_iter().flatten().flatten() {
        let owner = fs::read_to_string(entry.path()).unwrap();
        let is_valid = valid.iter().any(|attachment| owner.starts_with(attachment["containerID"].as_str().unwrap()));
        if entry.file_name().to_str().unwrap().starts_with("10.") && !is_valid {
            fs::remove_file(entry.path()).unwrap();
        }
    }
}
