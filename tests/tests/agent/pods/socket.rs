use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tortie_tests::*;

use super::{pooled, start_agent, wait_for_metric};

const SOCKET: &str = "/var/lib/tortie/agent.sock";

fn with_host_port(config: &Value) -> Value {
    let mapping = json!({"hostPort": 8080, "containerPort": 80, "protocol": "tcp"});
    merged(config, json!({"capabilities": {"portMappings": true}, "runtimeConfig": {"portMappings": [mapping]}}))
}

fn exchange(node: &Node, request: &[u8]) -> Value {
    let mut stream = node.enter(|| UnixStream::connect(SOCKET)).unwrap();
    stream.write_all(request).unwrap();
    let mut reply = String::new();
    BufReader::new(stream).read_line(&mut reply).unwrap();
    serde_json::from_str(&reply).unwrap()
}

#[test]
fn only_the_calls_that_need_the_agent_fail_without_it() {
    let site = Site::new(Datastore::Etcd);
    let (node, plain) = (&site.node, pooled(&site));
    let (strict, ported) = (merged(&plain, json!({"require_agent": true})), with_host_port(&plain));
    let mut agent = start_agent(&site, node);
    let [first, second, third] = ["first", "second", "third"].map(|name| site.pod(name));
    let result = node.add(&strict, &first).ok();
    node.add(&ported, &second).ok();
    node.check(&strict, &first, &result).ok();
    node.status(&strict).ok();
    node.add(&plain, &first).fails(100, &[]);
    wait_for_metric(&agent, "tortie_cni_call_duration_seconds_count", &[r#"command="ADD""#], 3);
    wait_for_metric(&agent, "tortie_cni_call_errors_total", &[r#"command="ADD""#, r#"code="100""#], 1);

    agent.signal(Signal::SIGSTOP);
    let beside_frozen = node.add(&plain, &third);
    assert!(beside_frozen.stderr.contains("did not answer"), "{beside_frozen:?}");
    assert!(first.pings(beside_frozen.ip()));
    node.del(&ported, &second).ok();
    node.del(&plain, &third).ok();
    agent.signal(Signal::SIGCONT);
    wait_for_metric(&agent, "tortie_attachments", &[], 1);

    drop(agent);
    node.status(&strict).fails(50, &["require_agent", "not listening"]);
    node.check(&strict, &first, &result).fails(11, &["require_agent"]);
    node.check(&plain, &first, &result).ok();
    at_once(&[(&strict, &second, "require_agent"), (&ported, &third, "hostPorts")], |(config, pod, why)| {
        node.add(config, pod).fails(11, &[why, "not listening"]);
    });
    let left_to_portmap = merged(&ported, json!({"capabilities": {"portMappings": false}}));
    node.add(&left_to_portmap, &second).ok();
    for pod in [&first, &second] {
        node.del(&strict, pod).ok();
    }
    site.assert_clean();
}

#[test]
fn an_add_that_the_agent_refuses_undoes_itself() {
    let site = Site::new(Datastore::Local);
    let (node, config) = (&site.node, with_host_port(&pooled(&site)));
    let listener = node.enter(|| UnixListener::bind(SOCKET)).unwrap();
    let refuser = std::thread::spawn(move || {
        let mut request = String::new();
        // The plugin first looks whether anyone listens, and says nothing.
        let mut asker =
            listener.incoming().flatten().find(|stream| BufReader::new(stream).read_line(&mut request).unwrap() > 0);
        asker.as_mut().unwrap().write_all(b"{\"version\":1,\"error\":\"the kernel lacks NAT\"}\n").unwrap();
        request
    });
    node.add(&config, &site.pod("web")).fails(11, &["hostPorts", "the kernel lacks NAT"]);
    assert!(refuser.join().unwrap().contains(r#""kind":"admit""#));
    site.assert_clean();
}

#[test]
fn a_full_node_is_admitted_at_once_and_followed_without_being_told() {
    let site = Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, merged(&pooled(&site), json!({"require_agent": true})));
    let agent = start_agent(&site, node);
    let pods: Vec<Pod> = (0..110).map(|_| node.sandbox()).collect();
    let _idle = node.enter(|| UnixStream::connect(SOCKET)).unwrap();
    at_once(&pods, |pod| node.add(&config, pod).ok());
    assert_eq!(agent.metric("tortie_attachments", &[]), Some(110.0));

    // GC tells the agent nothing.
    node.gc(&config, &pods[3..].iter().collect::<Vec<&Pod>>()).ok();
    wait_for_metric(&agent, "tortie_attachments", &[], 107);
    assert_eq!(agent.metric("tortie_rebooked_addresses_total", &[]), Some(0.0));
    assert_eq!(site.objects().booked().len(), 107);
}

#[test]
fn the_socket_is_one_agents_and_outlasts_bad_requests_and_its_own_deletion() {
    let site = Site::new(Datastore::Etcd);
    let (node, config) = (&site.node, merged(&pooled(&site), json!({"require_agent": true})));
    let agent = start_agent(&site, node);
    for name in ["agent.sock", "calls.sock"] {
        assert_eq!(fs::metadata(node.path(Node::STATE_DIR).join(name)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    let mut second = Agent::start(node, site.agent_command(node, &[("TORTIE_LISTEN", "127.0.0.1:9642")]));
    assert_eq!(wait_for("the second agent to give up", || second.exit_status()).code(), Some(1));
    assert!(second.log().contains("another tortie-node"), "{}", second.log());

    let admit = |network: &str| json!({"version": 1, "kind": "admit", "network": network, "container_id": "c", "interface": "eth0"});
    for (request, complaint) in [
        ("hello".to_owned(), "cannot be read"),
        ("x".repeat(20_000), "longer than"),
        (json!({"version": 2, "kind": "status"}).to_string(), "version 2"),
        (admit("pods").to_string(), "no finished record"),
        (admit("../pods").to_string(), "cannot name"),
    ] {
        let reply = exchange(node, format!("{request}\n").as_bytes());
        assert!(reply["error"].as_str().unwrap().contains(complaint), "{reply}");
    }

    node.run("mv /var/lib/tortie /var/lib/old && rm -r /var/lib/old");
    wait_until("the agent to serve again", || node.status(&config).status.success());
    node.add(&config, &site.pod("web")).ok();
    assert_eq!(agent.metric("tortie_attachments", &[]), Some(1.0));
}
