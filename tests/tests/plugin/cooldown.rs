//! A freed address rests while others are to be had.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Value, json};
use tortie_tests::*;

fn site_with_pool(cidr: &str, block_size: u8, cooldown_seconds: i32) -> (Site, Value) {
    let site = Site::new(Datastore::Local);
    site.objects().put_pool("pool", json!({"cidr": cidr, "blockSize": block_size}));
    let config = site.config(json!({"type": "tortie-ipam", "ipam": {"cooldown_seconds": cooldown_seconds}}));
    (site, config)
}

/// The addresses of pods that come and go one after another.
fn cycle(site: &Site, config: &Value, count: usize) -> Vec<IpAddr> {
    let pod = site.node.sandbox();
    let once = |_| {
        let address = site.node.add(config, &pod).ip();
        site.node.del(config, &pod).ok();
        address
    };
    (0..count).map(once).collect()
}

#[test]
fn new_blocks_come_before_any_reuse_and_then_the_longest_freed_goes_first() {
    let (site, config) = site_with_pool("10.0.0.0/29", 31, 3600);
    let addresses = cycle(&site, &config, 16);
    assert_eq!(BTreeSet::from_iter(&addresses[..8]).len(), 8, "{addresses:?}");
    assert_eq!(addresses[..8], addresses[8..]);
    site.assert_clean();
}

#[test]
fn an_address_is_used_again_once_it_has_rested() {
    let (site, config) = site_with_pool("10.0.0.0/29", 32, 1);
    let first = cycle(&site, &config, 1);
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_eq!(cycle(&site, &config, 1), first);
    let off = merged(&config, json!({"ipam": {"cooldown_seconds": 0}}));
    assert_eq!(cycle(&site, &off, 1), first);
    assert_eq!(site.objects().list(Kind::Block).len(), 1);
}

#[test]
fn a_fixed_address_does_not_wait_and_a_reboot_starts_the_rest() {
    let (site, config) = site_with_pool("10.0.0.0/29", 32, 3600);
    let first = cycle(&site, &config, 1)[0];
    let again = site.node.call("ADD", &config).pod(&site.node.sandbox()).cni_arg(&format!("IP={first}")).run();
    assert_eq!(again.ip(), first);
    std::fs::remove_file(site.node.path(Node::STATE_DIR).join("freed")).unwrap();
    site.node.reboot();
    assert_ne!(cycle(&site, &config, 1), [first]);
    site.assert_clean();
}

#[test]
fn churn_stops_claiming_blocks_at_eight_empty_ones() {
    let (site, config) = site_with_pool("10.0.0.0/24", 32, 3600);
    let addresses = cycle(&site, &config, 12);
    assert_eq!((site.objects().list(Kind::Block).len(), &addresses[8..]), (8, &addresses[..4]));
}

#[test]
fn with_many_blocks_an_add_reads_only_the_latest_until_that_is_spent() {
    let (site, config) = site_with_pool("10.0.0.0/28", 30, 3600);
    assert_eq!(cycle(&site, &config, 9)[8].to_string(), "10.0.0.8");
    // Reading a corrupt block gives a warning.
    site.objects().edit_block("10.0.0.0/30", |block| block["allocations"] = json!([]));
    let add = |_| site.node.add(&config, &site.node.sandbox());
    let outcomes =
        [9, 10, 11, 12].map(add).map(|outcome| (outcome.ip().to_string(), outcome.stderr.contains("corrupt")));
    let expected = [(9, false), (10, false), (11, false), (12, true)];
    assert_eq!(outcomes, expected.map(|(last, warns)| (format!("10.0.0.{last}"), warns)));
}

#[test]
fn a_cooldown_out_of_range_is_refused() {
    let (site, config) = site_with_pool("10.0.0.0/24", 26, -1);
    site.node.add(&config, &site.node.sandbox()).fails(7, &["ipam.cooldown_seconds", "between 0 and 3600"]);
}
