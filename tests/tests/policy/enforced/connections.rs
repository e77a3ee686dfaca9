use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use serde_json::json;
use tortie_tests::wait_until;

use super::scene::{Running, Scene, at, labelled, web_for_friends};

const PATIENCE: Duration = Duration::from_secs(60);

struct Connection {
    client: TcpStream,
    server: TcpStream,
}

impl Connection {
    fn open(to: &Running, family: usize, connect: impl FnOnce(SocketAddr) -> TcpStream) -> Self {
        let listener = to.sandbox.enter(|| TcpListener::bind((to.addresses[family], 0))).unwrap();
        Self { client: connect(listener.local_addr().unwrap()), server: listener.accept().unwrap().0 }
    }

    fn between(from: &Running, to: &Running, family: usize) -> Self {
        Self::open(to, family, |address| from.sandbox.enter(|| TcpStream::connect(address)).unwrap())
    }

    /// Whether a byte gets through, from the server and from the client.
    fn carries(&self, patience: Duration) -> [bool; 2] {
        [(&self.server, &self.client), (&self.client, &self.server)].map(|(mut from, mut to)| {
            to.set_read_timeout(Some(patience)).unwrap();
            from.write_all(b"x").is_ok() && to.read_exact(&mut [0]).is_ok()
        })
    }
}

#[test]
fn established_connections_outlive_a_new_policy_unless_the_option_ends_them() {
    let mut scene = Scene::new(&[]);
    let (web, friend, other) = (scene.start("web"), scene.start("friend"), scene.start("other"));
    let from_node = Connection::open(&web, 0, |address| scene.site.node.enter(|| TcpStream::connect(address)).unwrap());
    let [allowed, forbidden] = [&friend, &other].map(|from| [0, 1].map(|it| Connection::between(from, &web, it)));
    let outward = Connection::between(&web, &other, 0);
    scene.put_policy("web", web_for_friends());
    assert!(forbidden.iter().all(|it| it.carries(PATIENCE) == [true; 2]));

    scene.start_agent(&[("TORTIE_POLICY_ENDS_FLOWS", "true")]);
    let ended = || scene.agent().metric("tortie_policy_ended_flows_total", &[]);
    let moment = Duration::from_millis(100);
    wait_until("the forbidden connections to end", || ended() == Some(2.0));
    assert!(forbidden.iter().all(|it| it.carries(moment) == [false; 2]));
    let dropped = || scene.agent().metric("tortie_policy_drops_total", &["pod=\"web\"", "egress", "\"policy\""]);
    wait_until("the server's segments to be counted", || dropped() >= Some(2.0));
    assert!(allowed.iter().chain([&from_node, &outward]).all(|it| it.carries(PATIENCE) == [true; 2]));

    scene.patch_pod("friend", labelled("former"));
    wait_until("the former friend's to end", || ended() == Some(4.0));
    assert!(allowed.iter().all(|it| it.carries(moment) == [false; 2]));
}

#[test]
fn a_restart_ends_the_connections_of_addresses_vacated_meanwhile_and_no_others() {
    let mut scene = Scene::new(&[]);
    let (web, other) = (scene.start("web"), scene.start("other"));
    let older_than_the_policy = Connection::between(&other, &web, 0);
    scene.put_policy("web", web_for_friends());
    let [leaving, staying] = ["leaving", "staying"].map(|name| scene.start_far(name, labelled("friend")));
    wait_until("the far pods to be known", || leaving.reaches(&web, 80) && staying.reaches(&web, 80));
    let [left, stayed] = [&leaving, &staying].map(|from| Connection::between(from, &web, 0));

    scene.agent = None;
    scene.delete_pod("leaving");
    scene.start_agent(&[]);
    wait_until("its flows to be ended", || scene.agent().metric("tortie_policy_ended_flows_total", &[]) >= Some(1.0));
    let mut client = &left.client;
    client.write_all(b"x").unwrap();
    left.server.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    assert!((&left.server).read(&mut [0]).is_err());
    assert!([stayed, older_than_the_policy].iter().all(|it| it.carries(PATIENCE) == [true; 2]));
}

#[test]
fn a_sandbox_whose_pod_is_force_deleted_keeps_its_connections() {
    let scene = Scene::new(&[("TORTIE_POLICY_ENDS_FLOWS", "true")]);
    scene.put_policy("web", web_for_friends());
    let web = scene.start("web");
    let [deleted, demoted] = ["deleted", "demoted"].map(|name| scene.start_with(name, labelled("friend")));
    let [kept, _ended] = [&deleted, &demoted].map(|from| Connection::between(from, &web, 0));
    scene.delete_pod("deleted");
    scene.patch_pod("demoted", labelled("former"));
    wait_until("a look at the flows", || scene.agent().metric("tortie_policy_ended_flows_total", &[]) >= Some(1.0));
    assert_eq!(kept.carries(PATIENCE), [true; 2]);
    assert!(!deleted.reaches(&web, 80));
}

#[test]
fn the_next_owner_of_a_far_address_cannot_carry_on_the_last_ones_flow() {
    let scene = Scene::new(&[]);
    scene.put_policy("web", web_for_friends());
    let (web, friend) = (scene.start("web"), scene.start_far("friend", json!({})));
    wait_until("the far pod to be known", || friend.reaches(&web, 80));
    let bind = |pod: &Running| pod.sandbox.enter(|| UdpSocket::bind((pod.addresses[0], 5000))).unwrap();
    let passes = |from: &UdpSocket, to: &UdpSocket, patience| {
        from.send_to(b"x", to.local_addr().unwrap()).unwrap();
        to.set_read_timeout(Some(patience)).unwrap();
        to.recv(&mut [0]).is_ok()
    };
    let (server, client) = (bind(&web), bind(&friend));
    assert!(passes(&client, &server, PATIENCE) && passes(&server, &client, PATIENCE));

    scene.far.del(&scene.config_without_agent(), &friend.sandbox).ok();
    let ended = || scene.agent().metric("tortie_policy_ended_flows_total", &[]);
    wait_until("its flows to be ended", || ended() >= Some(1.0));
    let next = scene.start_far("next", at(&friend.addresses));
    assert!(!passes(&bind(&next), &server, Duration::from_millis(100)));
}
