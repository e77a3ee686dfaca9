/// With a second provider in the tree, rustls cannot choose one and panics at the first connection.
#[test]
fn ring_is_the_only_cryptography_provider_in_the_lock_file() {
    let lock = include_str!("../../Cargo.lock");
    let packages: Vec<&str> =
        lock.lines().filter_map(|line| line.strip_prefix("name = \"")?.strip_suffix('"')).collect();
    assert!(packages.contains(&"ring"));
    // openssl-probe only looks for the system's CA files.
    let banned = |name: &&&str| name.starts_with("aws-lc") || (name.contains("openssl") && **name != "openssl-probe");
    assert_eq!(packages.iter().find(banned), None);
}
