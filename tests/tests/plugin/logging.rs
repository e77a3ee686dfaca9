//! The log file.

use crate::fixtures::*;

#[test]
fn each_call_is_one_line_with_its_outcome_and_duration() {
    let site = Site::new(Datastore::Local);
    let (config, pod) = (site.ipv4(json!({})), site.pod("web"));
    let added = site.node.add(&config, &pod);
    let (_, message) = site.node.add(&config, &pod).error();
    site.node.del(&config, &pod).ok();
    assert_eq!(added.stderr, "");

    let log = log(&site.node);
    let lines: Vec<_> = log.lines().collect();
    assert_eq!(lines.len(), 3, "{log}");
    let cause = message.split(['"', ';']).next().unwrap();
    for (line, texts) in lines.iter().zip([["ADD", &added.ip().to_string()], ["ADD", cause], ["DEL", "ok"]]) {
        assert!(texts.iter().chain(&["default/web", "ms"]).all(|text| line.contains(text)), "{line}");
    }
}

#[test]
fn a_line_break_in_a_callers_text_starts_no_new_line() {
    let site = Site::new(Datastore::Local);
    site.add(&site.ipv4(json!({"ipam": {"ipv4_pools": ["one\ntwo\u{1b}[2J"]}})), "web").error();
    let log = log(&site.node);
    assert!(log.lines().count() == 1 && !log.contains('\u{1b}'), "{log:?}");
}

#[test]
fn debug_adds_steps_and_error_keeps_warnings_off_standard_error() {
    let site = Site::new(Datastore::Local);
    let quiet = site.add(&site.ipv4(json!({"log_level": "error", "mtuu": 1})), "a");
    assert_eq!((quiet.ips().len(), quiet.stderr.as_str()), (1, ""));
    let chatty = site.add(&site.ipv4(json!({"log_level": "DEBUG"})), "b");
    chatty.ok();
    assert!(chatty.stderr.lines().count() > 1 && log(&site.node).lines().count() > 2, "{}", chatty.stderr);
}

#[test]
fn the_log_rotates_by_size_and_drops_files_past_the_count_or_the_age() {
    let site = Site::new(Datastore::Local);
    let rotation = json!({"log_file_path": "/var/log/cni.log", "log_file_max_size": 1, "log_file_max_count": 2, "log_file_max_age": 7});
    let (node, config) = (&site.node, site.ipv4(rotation));
    let overflow = |mark: &str| {
        node.write("/var/log/cni.log", format!("{mark}\n{}\n", "x".repeat(1 << 20)));
        node.add(&config, &node.sandbox()).ok();
    };
    ["first", "second", "third"].into_iter().for_each(overflow);
    assert_eq!(node.run("cd /var/log; head -qn1 cni.log.*"), "third\nsecond\n");
    node.run("touch -d '8 days ago' /var/log/cni.log.1");
    overflow("fourth");
    assert_eq!(node.run("cd /var/log; head -qn1 cni.log.*"), "fourth\n");
    node.add(&config, &node.sandbox()).ok();
    assert!(node.read("/var/log/cni.log").len() < 4096);
}

#[test]
fn a_log_that_cannot_be_written_fails_no_call() {
    let site = Site::new(Datastore::Local);
    site.node.run("mount -t tmpfs -o ro tmpfs /var/log");
    for path in [Value::Null, json!("/dev/full"), json!("/run")] {
        site.node.add(&site.ipv4(json!({"log_file_path": path})), &site.node.sandbox()).ok();
    }
}
