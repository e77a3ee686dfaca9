//! One fault for each check.

use serde_json::{Value, json};

use crate::plugin::{Request, Response, release_unlisted, sound};
use crate::tricks::*;

pub type Fault = fn(Request) -> Response;

const DELETE_HOST_VETHS: &str = "for link in /sys/class/net/veth*; do ip link del ${link##*/}; done; true";

pub const FAULTS: &[(&str, Fault)] = &[
    ("version.reported", |r| edit_output(r, "VERSION", |answer| answer["supportedVersions"] = json!("1.1.0"))),
    ("version.echoed", |r| edit_output(r, "VERSION", |answer| answer["cniVersion"] = json!("1.1.0"))),
    ("version.unsupported", |r| sound(r.with_key("cniVersion", json!("1.1.0")))),
    ("add.succeeds", |r| edit_output(r, "ADD", |result| *result = json!(format!("setting up...\n{result}")))),
    ("add.interface-name", |r| sound(r.with("CNI_IFNAME", "eth0"))),
    ("add.unusable-name", |r| sound(r.with("CNI_IFNAME", &format!("{:.15}", r.var("CNI_IFNAME"))))),
    ("add.name-taken", |r| {
        r.shell(r#"[ "$CNI_COMMAND" = ADD ] && in_pod ip link del "$CNI_IFNAME""#);
        sound(r)
    }),
    ("add.repeated", deletes_first),
    ("add.missing-netns", |r| hide_failure_if(!r.has_netns(), r)),
    ("add.unique-addresses", |r| edit_output(r, "ADD", |result| result["ips"][0]["address"] = json!("10.244.0.2/24"))),
    ("add.repeat-harmless", deletes_first),
    ("add.after-del", |r| fail_if(has_had("DEL", &r) && r.is("ADD"), r)),
    ("add.second-interface", |r| sound(if r.is("DEL") { r.with("CNI_IFNAME", "eth0") } else { r })),
    ("add.container-ids", |r| sound(r.with("CNI_CONTAINERID", &format!("{:.12}", r.var("CNI_CONTAINERID"))))),
    ("add.unknown-args", |r| fail_if(r.config["args"].is_object(), r)),
    ("result.0.1.0", |r| edit_result_in("0.1.0", r, |result| result["cniVersion"] = json!("0.2.0"))),
    ("result.0.2.0", |r| edit_result_in("0.2.0", r, |result| result["ips"] = result["ip4"].take())),
    ("result.0.3.0", |r| edit_result_in("0.3.0", r, |result| drop_key(&mut result["ips"][0], "version"))),
    ("result.0.3.1", |r| edit_result_in("0.3.1", r, |result| result["ips"][0]["address"] = json!("10.244.0.2"))),
    ("result.0.4.0", |r| fail_if(r.is("DEL") && r.config["cniVersion"] == "0.4.0", r)),
    ("result.1.0.0", |r| edit_result_in("1.0.0", r, |result| drop_key(result, "ips"))),
    ("result.1.1.0", |r| edit_result_in("1.1.0", r, |result| result["ips"][0]["interface"] = json!(2))),
    ("result.interfaces", |r| after("ADD", r, "in_pod ip link set eth0 address 02:00:00:00:00:01")),
    ("result.addresses", |r| after("ADD", r, "in_pod ip address add 10.9.9.9/32 dev eth0")),
    ("result.routes", |r| after("ADD", r, "in_pod ip route del default")),
    ("error.exit-code", |r| Response { failed: false, ..sound(r) }),
    ("error.reserved-codes", |r| recode(r, 999, 42)),
    ("error.names-missing", |r| edit_error(r, |error| error["msg"] = json!("a variable is missing"))),
    ("error.names-invalid", |r| edit_error(r, |error| error["details"] = json!("a variable is wrong"))),
    ("error.object", |r| edit_error(r, |error| *error = error["msg"].take())),
    ("error.version", |r| edit_error(r, |error| drop_key(error, "cniVersion"))),
    ("error.bad-variable", |r| recode(r, 4, 100)),
    ("error.bad-json", |r| recode(r, 6, 7)),
    ("error.bad-name", |r| sound(r.with_key("name", json!("pods")))),
    ("del.repeated", |r| fail_if(has_had("DEL", &r) && r.is("DEL"), r)),
    ("del.never-added", |r| fail_if(!has_had("ADD", &r) && r.is("DEL"), r)),
    ("del.after-failed-add", |r| fail_if(r.is("DEL") && !r.has_netns(), r)),
    ("del.interface-gone", |r| fail_if(r.is("DEL") && !r.has_interface(), r)),
    ("del.removes-interface", |r| skip_if(r.is("DEL"), r)),
    ("del.netns-gone", |r| fail_if(r.is("DEL") && !r.shell(r#"[ -e "$CNI_NETNS" ]"#), r)),
    ("del.netns-unmounted", |r| if r.is("DEL") { r.send_to("ptp") } else { sound(r) }),
    ("del.netns-unset", |r| fail_if(r.is("DEL") && r.var("CNI_NETNS").is_empty(), r)),
    ("del.no-prev-result", |r| skip_if(r.is("DEL") && r.config["prevResult"].is_null(), r)),
    ("del.releases", |r| without_ipam_if(r.is("DEL"), r)),
    ("del.releases-netns-gone", |r| skip_if(r.is("DEL") && !r.has_netns(), r)),
    ("del.spares-others", |r| after("DEL", r, "ip route flush root 10.244.0.0/24")),
    ("del.late", |r| if has_had("DEL", &r) { after("DEL", r, DELETE_HOST_VETHS) } else { sound(r) }),
    ("check.after-add", |r| fail_if(r.is("CHECK"), r)),
    ("check.silent", |r| edit_output(r, "CHECK", |output| *output = json!("OK"))),
    ("check.interface-gone", |r| skip_if(r.is("CHECK"), r)),
    ("check.address-gone", |r| skip_if(r.is("CHECK") && r.has_interface(), r)),
    ("check.route-gone", |mut r| {
        r.config.pointer_mut("/prevResult/routes").map(Value::take);
        sound(r)
    }),
    ("status.ready", |r| fail_if(r.is("STATUS") && r.var("CNI_CONTAINERID").is_empty(), r)),
    ("gc.keeps-valid", |r| sound(r.with_key("cni.dev/valid-attachments", json!([])))),
    ("gc.keeps-other-networks", |r| {
        if r.is("GC") {
            release_unlisted(&r, "pods");
        }
        sound(r)
    }),
    ("gc.succeeds", |r| fail_if(r.config["cni.dev/valid-attachments"] == json!([]), r)),
    ("gc.releases", |r| skip_if(r.is("GC"), r)),
    ("chain.prev-result", |r| sound(r.with_key("prevResult", Value::Null))),
    ("chain.later-interface", |r| if r.is("CHECK") { r.send_to("ptp") } else { sound(r) }),
    ("chain.later-routes", |r| fail_if(r.is("CHECK") && !r.shell("in_pod ip route | grep default"), r)),
    ("delegate.add", |r| sound(r.with_key("ipam", json!({"type": "host-local", "subnet": "10.244.0.0/24"})))),
    ("delegate.add-failure", |r| hide_failure_if(r.is("ADD"), r)),
    ("delegate.environment", |r| sound(r.with("CNI_ARGS", "IgnoreUnknown=1").with("PATH", "/usr/bin"))),
    ("delegate.config", |r| sound(r.with_key("mtu", Value::Null))),
    ("delegate.del", |r| without_ipam_if(r.is("DEL"), r)),
    ("delegate.check", |r| without_ipam_if(r.is("CHECK"), r)),
    ("delegate.gc", |r| skip_if(r.is("GC"), r)),
    ("delegate.status", |r| skip_if(r.is("STATUS"), r)),
    // This one is the IPAM plugin's, below.
    ("delegate.ipam-result", sound),
    ("delegate.errors", |r| hide_failure_if(r.is("DEL"), r)),
    ("delegate.undo", |r| if r.is("ADD") { r.send_to("ptp") } else { sound(r) }),
    ("delegate.stderr", |r| Response { stderr: String::new(), ..sound(r) }),
    ("parallel.add", |r| collides(r, ["ADD", "ADD"])),
    ("parallel.del", |r| collides(r, ["DEL", "DEL"])),
    ("parallel.mixed", |r| collides(r, ["ADD", "DEL"])),
    ("connect.pod-to-pod", |r| after("ADD", r, "echo 0 >/proc/sys/net/ipv4/ip_forward")),
    ("connect.host-to-pod", |r| {
        after("ADD", r, "nft 'table ip t { chain out { type filter hook output priority 0; ip protocol udp drop; }; }'")
    }),
    ("leftover.links", |r| after("ADD", r, "ip link add type bridge")),
    ("leftover.routes", |r| after("ADD", r, "ip rule add fwmark $$ table 7")),
    ("leftover.firewall", |r| after("ADD", r, "nft 'table inet t { chain pods { accept; }; }'")),
    ("leftover.files", |r| after("ADD", r, "echo $CNI_CONTAINERID >/var/lib/cni/latest")),
];

pub fn ipam(fault: &str, request: Request) -> Response {
    let mut response = request.send_to("host-local");
    if fault == "delegate.ipam-result" && request.is("ADD") {
        response.output["interfaces"] = json!([{"name": "eth0"}]);
    }
    response
}
