use serde_json::{Value, json};
use tortie_tests::probe::{Family, Protocol};
use tortie_tests::{Inspect, wait_until};

use super::scene::{POLICIES, Scene, app, deny_all, labelled, talks, web_for_friends};

#[test]
fn selectors_empty_lists_and_label_changes_mean_what_kubernetes_says() {
    let scene = Scene::new(&[]);
    scene.api.must("POST", "/api/v1/namespaces", &json!({"metadata": {"name": "shop", "labels": {"app": "shop"}}}));
    let in_shop = || json!({"metadata": {"namespace": "shop"}});
    let web = scene.start("web");
    let clients = [
        scene.start("friend"),
        scene.start("other"),
        scene.start_with("friend", in_shop()),
        scene.start_with("other", in_shop()),
    ];
    let reaching = || clients.each_ref().map(|client| talks(client, &web, 80));
    let under = |ingress: Value| {
        scene.put_policy("web", json!({"podSelector": app("web"), "ingress": ingress}));
        reaching()
    };
    assert_eq!(reaching(), [true; 4]);
    assert_eq!(under(json!([])), [false; 4]);
    assert!(talks(&web, &clients[0], 80), "replies pass, and egress is not isolated");
    assert_eq!(under(json!([{}])), [true; 4]);
    let either = json!([{"podSelector": app("friend")}, {"namespaceSelector": app("shop")}]);
    assert_eq!(under(json!([{"from": either}])), [true, false, true, true]);
    let both = json!([{"podSelector": app("friend"), "namespaceSelector": app("shop")}]);
    assert_eq!(under(json!([{"from": both}])), [false, false, true, false]);

    scene.wait_for("namespaces", &scene.api.must("PATCH", "/api/v1/namespaces/shop", &labelled("closed")));
    assert_eq!(reaching(), [false; 4]);
    scene.put_policy("web", web_for_friends());
    scene.patch_pod("other", labelled("friend"));
    scene.patch_pod("friend", labelled("former"));
    assert_eq!(reaching(), [false, true, false, false]);
    scene.patch_pod("web", labelled("unselected"));
    assert_eq!(reaching(), [true; 4]);

    scene.put_policy(
        "web",
        json!({"podSelector": app("unselected"), "egress": [{"to": [{"podSelector": app("friend")}]}]}),
    );
    assert_eq!(reaching(), [false; 4], "with no policyTypes, ingress is isolated too");
    assert_eq!(clients.each_ref().map(|client| talks(&web, client, 80)), [false, true, false, false]);
    scene.api.must("DELETE", &format!("{POLICIES}/web"), &Value::Null);
    wait_until("the policy to go", || clients[0].reaches(&web, 80));
    assert!(!scene.table().contains("default/web"));
}

#[test]
fn a_ports_name_is_each_pods_own_number_and_ranges_and_blocks_keep_their_edges() {
    let scene = Scene::new(&[]);
    let serving = |number: u16| {
        let ports = json!([{"name": "http", "containerPort": number}]);
        json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "main", "image": "none", "ports": ports}]}})
    };
    let (client, one, two) =
        (scene.start("client"), scene.start_with("one", serving(80)), scene.start_with("two", serving(81)));
    for (direction, subject) in [("ingress", "web"), ("egress", "client")] {
        scene.put_policy("ports", json!({"podSelector": app(subject), direction: [{"ports": [{"port": "http"}]}]}));
        for family in Family::BOTH {
            let passes = |to, port| client.flow(to, family, Protocol::Tcp, port).passes();
            assert_eq!([&one, &two].map(|to| [80, 81].map(|port| passes(to, port))), [[true, false], [false, true]]);
            assert!(!client.flow(&one, family, Protocol::Udp, 80).passes());
        }
    }

    let range = |protocol: Protocol, port, end| json!({"protocol": protocol.name(), "port": port, "endPort": end});
    let ports = Protocol::ALL.map(|it| [range(it, 90, 95), range(it, 93, 99), range(it, 65535, 65535)]);
    let block = |cidr, hole| json!({"ipBlock": {"cidr": cidr, "except": [hole]}});
    let to =
        [block("0.0.0.0/0", format!("{}/32", two.addresses[0])), block("::/0", format!("{}/128", two.addresses[1]))];
    scene.put_policy(
        "ports",
        json!({"podSelector": app("client"), "egress": [{"to": to, "ports": ports.as_flattened()}]}),
    );
    assert_eq!([89, 90, 99, 100, 65535].map(|port| talks(&client, &one, port)), [false, true, true, false, true]);
    assert!(!talks(&client, &two, 90));
}

#[test]
fn under_default_deny_the_node_reaches_its_pod_and_neighbours_are_found() {
    let scene = Scene::new(&[]);
    scene.put_policy("deny", deny_all());
    let (node, web) = (&scene.site.node, scene.start("web"));
    node.run("ip address add fd00:1::1/128 dev lo; ip link set lo up; ip -6 neigh flush all");
    web.sandbox.sh("ip -6 neigh flush all nud permanent");
    assert!(web.addresses.iter().all(|address| node.pings(*address)));
    assert!(web.sandbox.sh("ip -6 neigh").contains("ee:ee:ee:ee:ee:ee"));
    let own_node = scene.node();
    assert!(own_node.reaches(&web, 80));
    assert!(!web.reaches(&own_node, 10250));
    let to_node = json!([{"to": [{"ipBlock": {"cidr": format!("{}/32", node.address())}}]}]);
    scene.put_policy("node", json!({"podSelector": {}, "egress": to_node}));
    assert!(web.reaches(&own_node, 10250));
}
