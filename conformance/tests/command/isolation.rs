//! What a plugin can reach, and what it cannot change.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::thread;

use serde_json::json;

use crate::machine::{Machine, Run, SUITE};

/// Runs the suite with no privilege and a user id other than 0.
fn run_as_user(machine: &Machine, more: &str) -> Run {
    let mut command = machine.command("unshare");
    command.args(["--map-user=1000", "--map-group=1000", SUITE]).args(machine.arguments(more)).output().unwrap().into()
}

fn greeter(address: &str) -> SocketAddr {
    let listener = TcpListener::bind(address).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || listener.incoming().flatten().try_for_each(|mut client| client.write_all(b"hello\n")));
    address
}

fn needing(server: SocketAddr) -> String {
    format!(r#"read -r word </dev/tcp/{}/{} && [ "$word" = hello ] || exit 1"#, server.ip(), server.port())
}

#[test]
fn the_machine_is_the_same_after_a_run_as_root_or_as_a_user() {
    let machine = Machine::new();
    machine.shell("echo 0 >/proc/sys/net/ipv4/ip_forward");
    let look =
        "ip address; ip route show table all; cat /proc/sys/net/ipv4/ip_forward; cut -d' ' -f5,6 /proc/self/mountinfo
        nft list ruleset; find . /run /var/lib /var/log";
    for data_dir in ["/var/lib/cni/networks".into(), machine.path("new, odd:folder/state"), machine.path("bin")] {
        let ipam = json!({"type": "host-local", "subnet": "10.244.0.0/24", "dataDir": data_dir});
        machine.configure(json!({"type": "bridge", "isGateway": true, "ipam": ipam}));
        let before = machine.shell(look);
        let checks = "--only connect,del.releases,leftover.files";
        machine.run(checks).exits(0).says("MUST: 1 passed").says("SHOULD: 3 passed");
        run_as_user(&machine, checks).exits(0).says("MUST: 1 passed").says("SHOULD: 3 passed");
        assert_eq!(machine.shell(look), before);
    }
}

#[test]
fn a_plugin_can_change_neither_other_files_nor_global_sysctls() {
    let machine = Machine::new();
    machine.shell("echo mine >precious; echo before >/proc/sys/kernel/hostname");
    machine.plugin("script", "echo changed | tee precious new /proc/sys/kernel/hostname >/dev/null");
    machine.run("--only add.succeeds").exits(0);
    assert_eq!(machine.shell("cat precious /proc/sys/kernel/hostname; test ! -e new"), "mine\nbefore\n");
}

#[test]
fn of_the_machines_state_a_plugin_sees_only_what_is_named_or_shared() {
    let machine = Machine::new();
    machine.shell("mkdir /var/lib/x; cd /var/lib/x; echo 1 >record; echo 2 >named; echo 3 >shared");
    machine.configure(json!({"type": "script", "state": "/var/lib/x", "kubeconfig": "/var/lib/x/named"}));
    machine.plugin("script", "cd /var/lib/x; head -qn1 * | xargs echo saw >&2; echo 4 | tee -a * >/dev/null; exit 1");
    machine.run("--only add.succeeds --share /var/lib/x/shared").exits(1).says("saw 2 3.");
    assert_eq!(machine.shell("cd /var/lib/x; head -qn2 record named shared"), "1\n2\n3\n4\n");
}

#[test]
fn plugins_and_the_suite_itself_may_live_in_a_state_folder() {
    let machine = Machine::new();
    let reference = machine.arguments("").pop().unwrap();
    machine.shell(&format!(
        "cp {SUITE} /run/suite; mkdir /var/lib/cni; cp {reference}/ptp {reference}/host-local /var/lib/cni"
    ));
    machine.configure(json!({"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}));
    let arguments = ["run", "--config", "net.conf", "--plugin-dir", "/var/lib/cni", "--only", "delegate.add"];
    Run::from(machine.command("/run/suite").args(arguments).output().unwrap()).exits(0).says("MUST: 1 passed");
}

#[test]
fn a_server_is_reached_only_when_forwarded() {
    let machine = Machine::new();
    machine.shell("ip address add 192.0.2.7/32 dev lo");
    machine.configure(json!({"type": "script", "etcd_endpoints": "http://127.0.0.1:2379"}));
    let (local, remote) = (greeter("127.0.0.1:0"), greeter("192.0.2.7:0"));
    machine.plugin("script", &format!("{}\n{}", needing(local), needing(remote)));

    machine.run("--only add.succeeds").exits(1).says("name its datastore's address with --forward");
    let forwarded = format!("--only add.succeeds --forward {},{remote}", local.port());
    machine.run(&forwarded).exits(0);
    run_as_user(&machine, &forwarded).exits(0);
}

#[test]
fn the_current_namespace_is_the_host_only_on_request_and_only_for_root() {
    let machine = Machine::new();
    machine.plugin("script", &needing(greeter("127.0.0.1:0")));
    machine.run("--only add.succeeds --current-netns").exits(0);
    run_as_user(&machine, "--only add.succeeds --current-netns").exits(2).says("needs root");
}
