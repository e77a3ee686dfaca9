//! Pods that connect as soon as they run, in a namespace that denies by default.

use serde_json::{Value, json};
use tortie_tests::cluster::BUSYBOX;
use tortie_tests::probe::Family;
use tortie_tests::wait_for;

use super::scene::Scene;

const PODS: &str = "/api/v1/namespaces/other/pods?labelSelector=start";
const AT_ONCE: usize = 10;

const FIRST_TRY: i64 = 0;
const NOT_THROUGH: i64 = 11;
const RESENT: i64 = 12;
/// Its arguments are how long to try, and where.
const CONNECT: &str = r#"nc -w "$1" "$2" 80 -e true || exit 11
awk '/^TcpExt/ { if (at) exit $at ? 12 : 0; while ($(++at) != "TCPSynRetrans") {} }' /proc/net/netstat"#;

/// As many allowed pods as denied ones, by turns on either node and over either family. db admits both kinds, so only
/// a denied pod's own policy stops it; and it admits them by label, so its node must know an allowed one in time.
pub fn check(scene: &Scene, starts: usize) {
    scene.remove_policies();
    let any_start = "{matchExpressions: [{key: start, operator: Exists}]}";
    let admit =
        format!("{{podSelector: {{}}, ingress: [{{from: [{{namespaceSelector: {{}}, podSelector: {any_start}}}]}}]}}");
    scene.apply("shop", &format!("{{metadata: {{name: starts}}, spec: {admit}}}"));
    let allow = "{podSelector: {matchLabels: {start: allowed}}, policyTypes: [Egress], egress: [{}]}";
    scene.apply("other", &format!("{{metadata: {{name: allowed}}, spec: {allow}}}"));
    scene.apply("other", "{metadata: {name: closed}, spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}");
    scene.expect("the policies for new pods", &["client guest 80"], &["client db 80", "stranger guest 80"]);

    let mut resent = 0;
    for first in (0..starts).step_by(AT_ONCE) {
        let numbers = first..starts.min(first + AT_ONCE);
        for number in numbers.clone() {
            ["denied", "allowed"].iter().for_each(|kind| scene.create_pod("other", starter(scene, kind, number)));
        }
        let ended = wait_for("the new pods to end", || exit_codes(scene));
        assert_eq!(ended.len(), 2 * numbers.len());
        for (pod, code) in ended {
            let expected: &[i64] = match (pod["metadata"]["labels"]["start"] == "allowed", &pod["spec"]["nodeName"]) {
                (false, _) => &[NOT_THROUGH],
                (true, node) if node == "node-a" => &[FIRST_TRY],
                // db's node may hear of a pod on another a moment late.
                (true, _) => &[FIRST_TRY, RESENT],
            };
            assert!(expected.contains(&code), "{} ended with {code}", pod["metadata"]["name"]);
            resent += usize::from(code == RESENT);
        }
        scene.session.must("DELETE", &format!("{PODS}&gracePeriodSeconds=0"), &Value::Null);
    }
    println!("{starts} denied pods were stopped, and {starts} allowed ones got through, {resent} on a second SYN");
    scene.remove_policies();
}

fn starter(scene: &Scene, kind: &str, number: usize) -> Value {
    let (node, family) = (["node-a", "node-b"][number % 2], Family::BOTH[number / 2 % 2]);
    let seconds = if kind == "denied" { "1" } else { "30" };
    let command = json!(["sh", "-c", CONNECT, "sh", seconds, scene.endpoint("db").address(family)]);
    json!({
        "metadata": {"name": format!("{kind}-{number}"), "labels": {"start": kind}},
        "spec": {
            "nodeName": node, "restartPolicy": "Never",
            "containers": [{"name": "main", "image": BUSYBOX, "command": command}],
        },
    })
}

fn exit_codes(scene: &Scene) -> Option<Vec<(Value, i64)>> {
    let pods = scene.session.must("GET", PODS, &Value::Null);
    let code = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64();
    pods["items"].as_array()?.iter().map(|pod| Some((pod.clone(), code(pod)?))).collect()
}
