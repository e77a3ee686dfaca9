//! Life in a list. The suite plays the plugin before or after, in the pod and in the result alike.

use std::io;
use std::net::Ipv4Addr;

use ipnetwork::IpNetwork;
use serde_json::{Map, Value, json};

use super::check::{healthy, remove_listed_route, try_check};
use super::{Check, must};
use crate::lab::Lab;
use crate::protocol::Version::{V0_4_0, V1_0_0};
use crate::protocol::{AddResult, Pod, Verb};
use crate::verdict::{Step, Verdict, require};

pub const CHECKS: &[Check] = &[
    must("chain.prev-result", "5 ADD Success", "ADD's result includes the prevResult", prev_result).since(V1_0_0),
    must("chain.later-interface", "2 CHECK", "CHECK allows for a later plugin's interface", later_interface)
        .since(V0_4_0),
    must("chain.later-routes", "2 CHECK", "CHECK allows for a later plugin's change of routes", later_routes)
        .since(V0_4_0),
];

const OTHER_INTERFACE: &str = "other0";
const OTHER_ADDRESS: &str = "198.19.0.2/24";
const OTHER_GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const OTHER_ROUTE: &str = "198.19.1.0/24";

fn prev_result(lab: &Lab) -> Verdict {
    let pod = lab.pod()?;
    let mut result = AddResult(Map::from_iter([("cniVersion".to_owned(), lab.runtime.version.as_str().into())]));
    add_other_interface(lab, &pod, &mut result)?;
    for plugin in lab.runtime.plugins() {
        let reply = lab.runtime.execute(&lab.runtime.pod_call(plugin, Verb::Add, &pod, Some(&result)))?.succeeded()?;
        result = AddResult(reply.object()?);
        includes_other_interface(&result).when(&format!("in the result of {}", reply.label))?;
    }
    Ok(())
}

fn includes_other_interface(result: &AddResult) -> Verdict {
    let has_interface = result.interfaces().iter().any(|interface| interface.name == OTHER_INTERFACE);
    require!(has_interface, "the earlier plugin's interface is missing");
    let ip = result.ips().into_iter().find(|ip| ip.address.to_string() == OTHER_ADDRESS);
    let on_interface = ip.and_then(|ip| result.interface_of(&ip)).is_some_and(|found| found.name == OTHER_INTERFACE);
    require!(on_interface, "the earlier plugin's address is missing, or points at another interface");
    let has_route = result.routes().iter().any(|route| route.dst.to_string() == OTHER_ROUTE);
    require!(has_route, "the earlier plugin's route is missing");
    Ok(())
}

fn later_interface(lab: &Lab) -> Verdict {
    let mut attached = healthy(lab)?;
    add_other_interface(lab, &attached.pod, &mut attached.result)?;
    try_check(lab, &attached)?.succeeded().map(drop)
}

fn later_routes(lab: &Lab) -> Verdict {
    let mut attached = healthy(lab)?;
    let removed = remove_listed_route(&attached)?;
    if let Some(Value::Array(routes)) = attached.result.0.get_mut("routes").filter(|routes| !routes[removed].is_null())
    {
        routes.remove(removed);
    }
    try_check(lab, &attached)?.succeeded().map(drop).when("with a route removed from the pod and from prevResult")
}

fn add_other_interface(lab: &Lab, pod: &Pod, result: &mut AddResult) -> Verdict {
    let prefix = |text: &str| text.parse::<IpNetwork>().map_err(io::Error::other);
    let link = pod.netns.add_dead_end(OTHER_INTERFACE, &lab.netns()?)?;
    pod.netns.add_address(&link, prefix(OTHER_ADDRESS)?)?;
    pod.netns.add_route(prefix(OTHER_ROUTE)?, OTHER_GATEWAY.into())?;

    let index = result.push("interfaces", json!({"name": link.name, "mac": link.mac, "sandbox": pod.netns.path()}));
    let mut ip = json!({"address": OTHER_ADDRESS, "gateway": OTHER_GATEWAY, "interface": index});
    if lab.runtime.version < V1_0_0 {
        ip["version"] = "4".into();
    }
    result.push("ips", ip);
    result.push("routes", json!({"dst": OTHER_ROUTE, "gw": OTHER_GATEWAY}));
    Ok(())
}
