//! What a pool may be, and how one differs from another. Pure.

use std::collections::BTreeSet;

use ipnetwork::IpNetwork;
use serde_json::{Value, json};
use tortie_datastore::model::{self, PoolSpec};
use tortie_ipam::{Encapsulation, Pool, overlap, parse_cidr};

const LONGEST_NAME: usize = 253;
const USES: [&str; 3] = ["Workload", "Tunnel", "LoadBalancer"];
const NOT_FOR_PODS: [(&str, &str); 9] = [
    ("0.0.0.0/8", "unspecified"),
    ("127.0.0.0/8", "loopback"),
    ("169.254.0.0/16", "link-local"),
    ("224.0.0.0/4", "multicast"),
    ("255.255.255.255/32", "broadcast"),
    ("::/127", "loopback"),
    ("::ffff:0:0/96", "IPv4-mapped"),
    ("fe80::/10", "link-local"),
    ("ff00::/8", "multicast"),
];

/// Host bits are more likely a slip than a wish, so they are not dropped.
pub fn parse_range(text: &str) -> Result<IpNetwork, String> {
    let typed = text.split_once('/').zip(parse_cidr(text));
    let ((address, _), cidr) =
        typed.ok_or_else(|| format!("{text:?} is not a CIDR; write one such as 10.244.0.0/16"))?;
    if address.trim().parse() != Ok(cidr.ip()) {
        return Err(format!("{text:?} has host bits set; write {cidr} if you mean that"));
    }
    match NOT_FOR_PODS.iter().find(|(range, _)| parse_cidr(range).is_some_and(|range| overlap(range, cidr))) {
        Some((range, purpose)) => Err(format!("{cidr} overlaps the {purpose} range {range}; choose another")),
        None => Ok(cidr),
    }
}

/// As Kubernetes has it, on every store, so that the pool can be migrated.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_label = |label: &str| {
        let is_plain = label.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        is_plain && !label.is_empty() && label.trim_matches('-') == label
    };
    if name.len() <= LONGEST_NAME && name.split('.').all(is_label) {
        return Ok(());
    }
    Err(format!("a pool's name is 1 to {LONGEST_NAME} lower-case letters and digits, with - or . between them"))
}

/// Checks a spec, and writes its defaults out.
pub fn complete(spec: PoolSpec) -> Result<PoolSpec, String> {
    let cidr = parse_range(&spec.cidr)?;
    let pool = Pool::from_model("", &model::Pool::new("", spec.clone()))?;
    let uses = &spec.allowed_uses;
    if let Some(size) = spec.block_size.filter(|size| (1..cidr.prefix()).contains(size)) {
        return Err(format!("{cidr} is smaller than one block of /{size}; make it larger"));
    }
    if let Some(unknown) = uses.iter().find(|name| !USES.contains(&name.as_str())) {
        return Err(format!("allowedUses has {unknown:?}; the uses are {USES:?}"));
    }
    if uses.iter().any(|name| name == "LoadBalancer") && !pool.load_balancer_only {
        return Err("allowedUses cannot have LoadBalancer beside another use; make two pools".to_owned());
    }
    match (pool.ipip != Encapsulation::Never, pool.vxlan != Encapsulation::Never) {
        (true, true) => Err("ipipMode and vxlanMode are both on; set one to Never".to_owned()),
        (true, _) if cidr.is_ipv6() => Err("IPIP cannot carry IPv6; use VXLAN".to_owned()),
        _ => Ok(with_defaults(spec)),
    }
}

fn with_defaults(mut spec: PoolSpec) -> PoolSpec {
    if let Ok(pool) = Pool::from_model("", &model::Pool::new("", spec.clone())) {
        (spec.cidr, spec.block_size) = (pool.cidr.to_string(), Some(pool.block_size));
    }
    let defaults = [
        (&mut spec.ipip_mode, "Never"),
        (&mut spec.vxlan_mode, "Never"),
        (&mut spec.node_selector, "all()"),
        (&mut spec.assignment_mode, "Automatic"),
    ];
    for (field, default) in defaults {
        *field = Some(field.take().filter(|text| !text.is_empty()).unwrap_or_else(|| default.to_owned()));
    }
    spec.namespace_selector.take_if(|text| text.is_empty());
    if spec.allowed_uses.is_empty() {
        spec.allowed_uses = USES[..2].iter().map(|name| (*name).to_owned()).collect();
    }
    spec
}

/// The block size in force, which a small pool's CIDR may have decided.
pub fn block_size(pool: &model::Pool) -> Option<u8> {
    Pool::from_model("", pool).ok().map(|pool| pool.block_size)
}

/// Each field that means something else now, as `name: old -> new`.
pub fn differences(before: &model::Pool, after: &model::Pool) -> Vec<String> {
    let [before, after] = [before, after].map(|pool| {
        let mut fields = json!(with_defaults(pool.spec.clone()));
        (fields["natOutgoing"], fields["disabled"]) = (pool.spec.nat_outgoing.into(), pool.spec.disabled.into());
        fields["labels"] = json!(pool.metadata.labels);
        fields["annotations"] = pool.metadata.other.get("annotations").cloned().unwrap_or_else(|| json!({}));
        fields
    });
    let names: BTreeSet<&String> =
        [&before, &after].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
    let shown = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let changed = names.into_iter().filter(|name| before[name] != after[name]);
    changed.map(|name| format!("{name}: {} -> {}", shown(&before[name]), shown(&after[name]))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(fields: Value) -> PoolSpec {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_spec_that_could_not_work_is_refused_with_its_cause() {
        let cases = [
            (json!({"cidr": "10.0.0.1/16"}), "write 10.0.0.0/16"),
            (json!({"cidr": "10.0.0.0"}), "not a CIDR"),
            (json!({"cidr": "10.0.0.0/33"}), "not a CIDR"),
            (json!({"cidr": "169.254.1.0/24"}), "link-local"),
            (json!({"cidr": "::/0"}), "loopback"),
            (json!({"cidr": "10.0.0.0/28", "blockSize": 26}), "smaller than one block"),
            (json!({"cidr": "10.0.0.0/8", "blockSize": 16}), "between 20 and 32"),
            (json!({"cidr": "fd00::/48", "ipipMode": "Always"}), "IPv6"),
            (json!({"cidr": "10.0.0.0/8", "ipipMode": "Always", "vxlanMode": "CrossSubnet"}), "both on"),
            (json!({"cidr": "10.0.0.0/8", "nodeSelector": "zone =="}), "nodeSelector"),
            (json!({"cidr": "10.0.0.0/8", "allowedUses": ["Pods"]}), "\"Pods\""),
            (json!({"cidr": "10.0.0.0/8", "allowedUses": ["Tunnel", "LoadBalancer"]}), "two pools"),
        ];
        for (fields, cause) in cases {
            let error = complete(spec(fields)).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn writing_the_defaults_out_changes_nothing() {
        for cidr in ["10.0.0.0/8", "10.0.0.0/28", "10.0.0.1/32", "FD00:0::/48"] {
            let bare = spec(json!({"cidr": cidr}));
            let [before, after] = [bare.clone(), complete(bare).unwrap()].map(|spec| model::Pool::new("a", spec));
            assert_eq!(differences(&before, &after), [""; 0]);
            assert_eq!(complete(after.spec.clone()), Ok(after.spec));
        }
    }

    #[test]
    fn a_name_is_one_that_kubernetes_would_take() {
        assert!(["a", "a-1.b", &"a".repeat(253)].iter().all(|name| check_name(name).is_ok()));
        assert!(["", "A", "-a", "a..b", "../a", "a b", &"a".repeat(254)].iter().all(|name| check_name(name).is_err()));
    }
}
