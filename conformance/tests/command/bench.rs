//! `bench`, on plugins whose costs are known.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::{fs, thread};

use serde_json::json;

use crate::machine::{Machine, Run, SUITE};

fn bench(machine: &Machine, plugins: &[&str], more: &str) -> Run {
    let mut command = machine.command(SUITE);
    command.args("bench --fill=3 --bursts=1 --pause=0 --settle=0 --plugin-dir=bin --plugin-dir".split(' '));
    command.arg(Path::new(env!("CARGO_BIN_EXE_cni-floor")).parent().unwrap());
    for plugin in plugins {
        let config = json!({"cniVersion": "1.0.0", "name": "pods", "type": plugin});
        fs::write(machine.path(&format!("{plugin}.conf")), config.to_string()).unwrap();
        command.arg(format!("{plugin}.conf"));
    }
    command.args(more.split_whitespace()).output().unwrap().into()
}

#[test]
fn each_plugins_time_and_memory_are_its_own() {
    let machine = Machine::new();
    machine.plugin("slow", "[ $CNI_COMMAND = DEL ] || { sleep 0.2; printf -v large %20000000s; }");
    let report = bench(&machine, &["cni-floor", "slow"], "--format=json").exits(0).json();
    let figure = |index: usize, verb: &str, name: &str| report["networks"][index][verb][name].as_f64().unwrap();
    assert!(["p50Ms", "p99Ms", "burstMs"].iter().all(|name| figure(1, "add", name) >= 200.0), "{report}");
    assert!(figure(1, "add", "peakMib") > 19.0 && figure(1, "del", "peakMib") < 19.0, "{report}");
    assert_eq!((figure(0, "add", "calls"), &report["networks"][0]["name"]), (3.0, &json!("cni-floor")));
    assert!(!machine.shell("ip link").contains("fl"), "the floor ran on this machine");
}

#[test]
fn requests_are_counted_at_the_server_and_calls_take_turns() {
    let machine = Machine::new();
    let (log, listener) = (machine.path("calls"), TcpListener::bind("127.0.0.1:2379").unwrap());
    fs::write(&log, "").unwrap();
    for name in ["a", "b"] {
        machine.plugin(name, &format!("echo {name} $CNI_COMMAND $CNI_ARGS >>{}", log.display()));
    }
    let counted = log.clone();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let requests = 2 * fs::read_to_string(&counted).unwrap().matches("a ADD").count();
            write!(stream, "HTTP/1.0 200 OK\r\n\r\ngrpc_server_started_total{{}} {requests}\n").unwrap();
        }
    });
    let more =
        "--format=json --bursts=0 --share=calls --forward=2379 --metrics=a=http://localhost:2379 --pods=b=shop/web-";
    let networks = bench(&machine, &["a", "b"], more).exits(0).json()["networks"].take();
    let requests = [&networks[0]["add"], &networks[0]["del"], &networks[1]["add"]].map(|it| it["requests"].as_f64());
    assert_eq!(requests, [Some(2.0), Some(0.0), None]);
    let calls = fs::read_to_string(log).unwrap();
    let timed: Vec<&str> = calls.lines().rev().take(12).collect();
    assert!(timed.chunks(2).all(|turn| turn[0][..1] != turn[1][..1]), "{calls}");
    assert!(calls.contains("b ADD IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web-2"), "{calls}");
}

#[test]
fn a_call_that_fails_and_a_name_that_fits_no_configuration_end_the_run() {
    let machine = Machine::new();
    machine.plugin("broken", r#"echo '{"code": 11, "msg": "no datastore"}'; exit 1"#);
    bench(&machine, &["cni-floor", "broken"], "").exits(2).says("broken ADD failed").says("no datastore");
    bench(&machine, &["broken"], "--pods=borken=a/b").exits(2).says("no configuration is called \"borken\"");
    bench(&machine, &["broken", "broken"], "").exits(2).says("two configurations");
    bench(&machine, &["cni-floor"], "").exits(0).says("3 at once ms");
}
