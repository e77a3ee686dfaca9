use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

fn parse_bytes(name: &str, bytes: &[u8], variables: &[(&str, &str)]) -> Result<Config> {
    let variables =
        |wanted: &str| variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_string());
    let document = Document::read(bytes)?;
    Config::parse(&document, &Basics::parse(&document, Persona::named(name), &variables)?, &variables)
}

fn with(keys: Value) -> Value {
    let mut config = json!({"name": "pods", "type": "tortie", "ipam": {"type": "tortie-ipam"}});
    config.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    config
}

fn parse(name: &str, keys: Value, variables: &[(&str, &str)]) -> Result<Config> {
    parse_bytes(name, with(keys).to_string().as_bytes(), variables)
}

fn refusal(keys: Value) -> String {
    parse("tortie", keys, &[]).unwrap_err().to_string()
}

fn etcd_endpoints(config: Config) -> Vec<String> {
    match config.datastore.kind {
        Some(StoreKind::Etcd { settings, .. }) => settings.endpoints,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_config_as_people_type_it_means_the_same_as_a_clean_one() {
    let clean = json!({"mtu": 1400, "etcd_endpoints": "a:1,b:2",
        "ipam": {"type": "tortie-ipam", "assign_ipv6": "true", "subnet": "10.1.0.0/16", "ipv6_pools": ["a", "b"]}});
    let typed = "\u{feff}{\r\n\"Name\": \" pods \", \"TYPE\": \"tortie\", \"MTU\": \"1400\", \"nodename\": \"\", \"qps\": null,\r\n\
        \"Etcd_Endpoints\": [\"a:1 \", \" b:2\", \"\"], \"IPAM\": {\"Type\": \"tortie-ipam\", \"assign_ipv6\": true,\r\n\
        \"subnet\": \"10.1.2.3/16 \", \"ipv6_pools\": \"a, b,\"}}\r\n";
    assert_eq!(parse_bytes("tortie", typed.as_bytes(), &[]).unwrap(), parse("tortie", clean, &[]).unwrap());
}

#[test]
fn two_spellings_of_a_key_must_agree() {
    assert!(parse("tortie", json!({"datastore_type": "local", "mtu": 1400, "MTU": 1400}), &[]).is_ok());
    assert!(refusal(json!({"datastore_type": "local", "mtu": 1400, "MTU": 1500})).contains("both \"MTU\" and \"mtu\""));
}

#[test]
fn a_misspelt_datastore_never_becomes_another() {
    let api = json!({"kubeconfig": "/k"});
    assert!(refusal(json!({"etcd_endpoint": "a:1", "kubernetes": api})).contains("did you mean etcd_endpoints"));
    assert!(refusal(json!({"datastore_typ": "local", "kubernetes": api})).contains("did you mean datastore_type"));
    assert!(refusal(json!({"datastore_type": "etcdv2", "etcd_endpoints": "a:1"})).contains("\"etcdv2\""));
    assert!(refusal(json!({})).contains("names no datastore"));
}

#[test]
fn variables_fill_in_a_datastore_but_never_redirect_one() {
    let stray = [("CALICO_ETCD_ENDPOINTS", "stray:1"), ("K8S_API_ENDPOINT", "https://stray")];
    for name in ["tortie", "calico"] {
        assert_eq!(etcd_endpoints(parse(name, json!({"etcd_endpoints": "a:1"}), &stray).unwrap()), ["a:1"]);
        assert_eq!(etcd_endpoints(parse(name, json!({}), &stray).unwrap()), ["stray:1"]);
        let typed = [("DATASTORE_TYPE", "kubernetes")];
        assert_eq!(etcd_endpoints(parse(name, json!({"etcd_endpoints": "a:1"}), &typed).unwrap()), ["a:1"]);
    }
    let datastore = parse("tortie", json!({"kubernetes": {"kubeconfig": "/k"}}), &stray).unwrap().datastore;
    assert_eq!((datastore.kind, datastore.api.unwrap().server), (Some(StoreKind::Kubernetes), None));
}

#[test]
fn an_old_api_root_loses_its_path_even_on_a_host_called_api() {
    for (typed, server) in
        [("https://10.96.0.1:443/api/v1/", "https://10.96.0.1:443"), ("https://api/api/v1", "https://api")]
    {
        let config = parse("calico", json!({"etcd_authority": "a:1", "policy": {"k8s_api_root": typed}}), &[]).unwrap();
        assert_eq!(config.datastore.api.unwrap().server.as_deref(), Some(server));
    }
}

#[test]
fn each_mistake_in_a_range_is_named() {
    let mistakes = [
        (json!({"subnet": "10.0.0.0"}), "ipam.subnet \"10.0.0.0\" is not a CIDR"),
        (json!({"subnet": "10.0.0.0/31"}), "no room for a pod"),
        (json!({"rangeStart": "10.0.0.5"}), "ipam.rangeStart needs a CIDR"),
        (json!({"subnet": "10.0.0.0/24", "rangeEnd": "10.0.1.5"}), "ipam.rangeEnd 10.0.1.5 is outside"),
        (json!({"subnet": "10.0.0.0/24", "rangeStart": "10.0.0.9", "rangeEnd": "10.0.0.8"}), "comes after rangeEnd"),
        (json!({"subnet": "10.0.0.0/24", "gateway": "fd00::1"}), "ipam.gateway is not of the family"),
        (json!({"ranges": [{"subnet": "10.0.0.0/24"}]}), "ipam.ranges[0] must be a list"),
        (json!({"ranges": [[{"subnet": "10.0.0.0/24"}, {"subnet": "fd00::/64"}]]}), "mixes IPv4 and IPv6"),
        (json!({"subnet": "10.0.0.0/16", "ranges": [[{"subnet": "10.0.3.0/24"}]]}), "overlap"),
    ];
    for (mut ipam, expected) in mistakes {
        ipam["type"] = json!("tortie-ipam");
        let message = refusal(json!({"datastore_type": "local", "ipam": ipam}));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn neither_an_error_nor_a_debug_dump_shows_a_secret() {
    let keys = json!({"etcd_endpoints": "a:1", "etcd_username": "u", "etcd_password": "hunter2",
        "policy": {"k8s_api_root": "https://k", "k8s_auth_token": "hunter2"}});
    assert!(!format!("{:?}", parse("tortie", keys, &[]).unwrap()).contains("hunter2"));
    assert!(
        !refusal(json!({"etcd_endpoints": "a:1", "etcd_username": "u", "etcd_password": ["hunter2"]}))
            .contains("hunter2")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_case_of_keys_makes_no_difference(upper in prop::collection::vec(any::<bool>(), 64)) {
        fn recase(value: &Value, upper: &mut impl Iterator<Item = bool>) -> Value {
            let Some(map) = value.as_object() else { return value.clone() };
            let mut recased = serde_json::Map::new();
            for (key, value) in map {
                let key = key.chars().map(|c| if upper.next().unwrap() { c.to_ascii_uppercase() } else { c }).collect();
                recased.insert(key, recase(value, upper));
            }
            recased.into()
        }
        let clean = with(json!({"etcd_endpoints": "a:1", "mtu": 1400, "policy": {"type": "k8s"},
            "kubernetes": {"kubeconfig": "/k"}, "ipam": {"type": "tortie-ipam", "subnet": "10.0.0.0/24", "rangeStart": "10.0.0.9"}}));
        let typed = recase(&clean, &mut upper.into_iter().cycle());
        let parse = |config: &Value| parse_bytes("tortie", config.to_string().as_bytes(), &[]).unwrap();
        prop_assert_eq!(parse(&typed), parse(&clean));
    }
}

#[test]
fn a_stray_kubeconfig_gives_no_datastore_to_a_config_that_needs_none() {
    let config = parse("tortie", json!({"ipam": {"type": "host-local"}}), &[("KUBECONFIG", "/k")]).unwrap();
    assert_eq!((config.datastore.kind, config.datastore.api), (None, None));
}

#[test]
fn a_link_prefix_that_leaves_no_room_for_the_hash_is_refused() {
    let parse = |prefixes| parse("calico", json!({"datastore_type": "local"}), &[("FELIX_INTERFACEPREFIX", prefixes)]);
    assert!(parse("tap,calico").is_ok());
    assert!(parse("calico").unwrap_err().to_string().contains("FELIX_INTERFACEPREFIX"));
}

#[test]
fn host_local_keys_that_a_routed_veth_would_ignore_are_refused() {
    let ipam = json!({"type": "tortie-ipam", "routes": [{"dst": "10.9.0.0/16", "table": 100}]});
    let keys = json!({"datastore_type": "local", "ipam": ipam});
    assert!(parse("tortie-ipam", keys.clone(), &[]).is_ok());
    assert!(refusal(keys).contains("table in ipam.routes"));
    let ranges = json!({"ipRanges": [[{"subnet": "10.1.0.0/24"}]]});
    assert!(refusal(json!({"datastore_type": "local", "runtimeConfig": ranges})).contains("ipRanges"));
}

#[test]
fn calico_ipam_passes_over_what_host_local_left_in_its_config() {
    for subnet in ["usePodCidr", "not a CIDR"] {
        let ipam = json!({"type": "calico-ipam", "subnet": subnet, "routes": 7});
        let config = parse("calico", json!({"datastore_type": "local", "ipam": ipam}), &[]).unwrap();
        assert_eq!(config.ipam, IpamConfig::default());
    }
}
