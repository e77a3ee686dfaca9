//! Run by hand.

use crate::fixtures::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn with_no_cni_variable_it_prints_its_name_version_and_usage() {
    let host = Host::new("host");
    for name in ["tortie", "tortie-ipam", "calico", "calico-ipam"] {
        let outcome = Call::bare(&host, name).run();
        let text = (outcome.stdout + &outcome.stderr).to_lowercase();
        assert!(
            outcome.status.success()
                && ["tortie", VERSION, "usage", "cni_command"].iter().all(|part| text.contains(part)),
            "{text}"
        );
        for flag in ["-v", "--version"] {
            assert!(Call::bare(&host, name).arg(flag).run().stdout.contains(VERSION));
        }
    }
    assert!(!Call::bare(&host, "tortie").arg("--nonsense").run().status.success());
    assert_eq!(host.run("find /run /var/lib /var/log -mindepth 1"), "");
}

#[test]
fn check_config_judges_a_conf_or_a_conflist_and_touches_nothing() {
    let host = Host::new("host");
    let check = |config: &Value| Call::bare(&host, "tortie").arg("--check-config").input(config.to_string()).run();
    let good =
        json!({"type": "tortie", "etcd_endpoints": host.unused_port().to_string(), "ipam": {"type": "tortie-ipam"}});
    let network = json!({"cniVersion": "1.0.0", "name": "pods"});
    for (plugin, sound) in [(good.clone(), true), (merged(&good, json!({"mtu": "large"})), false)] {
        for config in [merged(&network, json!({"plugins": [plugin, {"type": "portmap"}]})), merged(&network, plugin)] {
            let outcome = check(&config);
            assert_eq!(outcome.status.success(), sound, "{outcome:?}");
            assert!(sound || (outcome.stdout + &outcome.stderr).contains("mtu"));
        }
    }
    assert_eq!(host.run("find /run /var/lib /var/log -mindepth 1"), "");
}

#[test]
fn calico_t_tests_that_the_datastore_answers() {
    let site = Site::new(Datastore::Etcd);
    let config =
        site.config(json!({"type": "calico", "datastore_timeout_seconds": 3, "ipam": {"type": "calico-ipam"}}));
    let test = Call::bare(&site.node, "calico").arg("-t").input(config.to_string());
    assert!(test.run().status.success());
    site.etcd().stop();
    assert_eq!(test.run().status.code(), Some(1));
}
