use serde_json::{Value, json};
use tortie_tests::probe::{Endpoint, Family, Protocol};
use tortie_tests::{Daemon, Datastore, Site, binary, wait_for, wait_until};

use super::ran;

const POLICIES: &str = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";

fn follow(site: &Site, arguments: &[&str]) -> Daemon {
    let mut command = site.node.command(binary("tortiectl"));
    command.arg("drops").args(arguments);
    let follower = site.node.spawn(command);
    wait_until("tortiectl to follow", || follower.log().contains("Following"));
    follower
}

#[test]
fn drops_are_followed_by_name_at_a_bounded_rate_until_the_agent_stops() {
    let site = Site::new(Datastore::Kubernetes);
    ran(&mut site.node.command(binary("tortiectl")), "drops", "").ends(3, &["not listening", "kubectl exec"]);
    site.api().apply(POLICIES, &json!({"metadata": {"name": "closed"}, "spec": {"podSelector": {}}}));
    let agent = site.agent(&site.node, &[("CALICO_IPV4POOL_CIDR", "10.244.0.0/16")]);
    let config = site.config(json!({"require_agent": true}));
    let [web, db] = ["web", "db"].map(|name| {
        let pod = site.pod(name);
        Endpoint::pod(&pod, &site.node.add(&config, &pod).ips())
    });
    let [mut one, mut slow, others] =
        [&["db", "--count=1", "-ojson"][..], &["--rate=1"], &["-n", "other"]].map(|arguments| follow(&site, arguments));

    wait_until("the rate to be passed", || {
        assert!(!web.flow(&db, Family::V4, Protocol::Udp, 53).passes());
        slow.log().contains("more in that second")
    });
    let log = slow.log();
    let lines: Vec<_> = log.lines().skip(1).take_while(|line| !line.starts_with("...")).collect();
    assert!(lines[0].contains(" dropped UDP default/web (") && lines[0].ends_with("default/closed"), "{log}");

    assert!(wait_for("--count to end it", || one.exit_status()).success());
    let line: Value = serde_json::from_str(one.log().split_once('\n').unwrap().1).unwrap();
    assert_eq!(line["destination"], json!({"pod": "default/db", "address": db.address(Family::V4), "port": 53}));
    assert_eq!([&line["source"]["pod"], &line["protocol"], &line["direction"]], ["default/web", "UDP", "ingress"]);
    assert_eq!(others.log().lines().count(), 1);

    drop(agent);
    assert_eq!(wait_for("tortiectl to notice", || slow.exit_status()).code(), Some(3));
    site.api().must("DELETE", POLICIES, &Value::Null);
}
