//! Measures the idle sidecar against a real API server, and fails if it is over its memory target.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::fs;
use std::process::ExitCode;
use std::time::Duration;

use tortie_tests::{ApiServer, Host, Installer, run, workspace};

const TARGET_KIB: u64 = 8 * 1024;
const PASSES: u32 = 300;
const INTERVAL: Duration = Duration::from_millis(50);

fn main() -> ExitCode {
    let host = Host::new("node");
    let api = ApiServer::start(&host);
    run(api.kubectl().args(["apply", "--filename"]).arg(workspace().join("deploy/tortie.yaml")));
    run(api
        .kubectl()
        .args(["--namespace=kube-system", "create", "configmap", "kubeadm-config"])
        .arg("--from-literal=ClusterConfiguration=networking: {podSubnet: 10.244.0.0/16}"));
    let template = api.get("/api/v1/namespaces/kube-system/configmaps/tortie-template");
    let mut installer = Installer::new(&host);
    installer.enter_pod(&api, "tortie", "tortie");
    installer.set("CNI_NETWORK_CONFIG", template["data"]["conflist"].as_str().unwrap());
    installer.set("CHECK_INTERVAL", format!("{}ms", INTERVAL.as_millis()));
    // Renewals are part of a sidecar's life, and the memory that they touch stays resident.
    installer.set("CNI_TOKEN_REFRESH_INTERVAL", "5s");

    let sidecar = installer.sidecar();
    std::thread::sleep(INTERVAL * PASSES);
    installer.readiness().unwrap();
    let status = fs::read_to_string(format!("/proc/{}/status", sidecar.pid())).unwrap();
    let kib = |field: &str| -> u64 {
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
    };
    let (resident, mib) = (kib("VmRSS"), |kib: u64| kib as f64 / 1024.0);
    let verdict = if resident < TARGET_KIB { "met" } else { "MISSED" };
    println!(
        "install-cni sidecar, idle: {:.1} MiB resident, {:.1} MiB of it not backed by the binary; target below 8 MiB: {verdict}",
        mib(resident),
        mib(kib("RssAnon"))
    );
    if resident < TARGET_KIB { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
