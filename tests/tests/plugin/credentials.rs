//! Each way of proving who we are, and what is said when it fails.

use crate::fixtures::*;

#[track_caller]
fn assert_works(site: &Site, patch: Value) {
    let (config, pod) = (site.ipv4(patch), site.pod("web"));
    assert_eq!(site.node.add(&config, &pod).ips(), site.objects().booked());
    site.node.del(&config, &pod).ok();
    site.assert_clean();
}

#[test]
fn etcd_takes_a_client_certificate_and_both_sides_check_the_other() {
    let site = Site::on_etcd(EtcdOptions { tls: true, ..EtcdOptions::default() });
    assert_works(&site, json!({}));
    assert_works(&site, json!({"etcd_endpoints": site.etcd().address(0).to_string()}));
    assert_works(
        &site,
        json!({"etcd_endpoints": null, "etcd_scheme": "https", "etcd_authority": site.etcd().address(0).to_string()}),
    );

    let stranger = Authority::new();
    let identity = stranger.client("tortie");
    for (patch, mention) in [
        (json!({"etcd_ca_cert_file": stranger.ca_file()}), "certificate"),
        (json!({"etcd_cert_file": identity.cert_file, "etcd_key_file": identity.key_file}), "certificate"),
        (json!({"etcd_key_file": "/run/absent.key"}), "/run/absent.key"),
    ] {
        let (_, message) = site.add(&site.ipv4(merged(&patch, json!({"datastore_timeout_seconds": 3}))), "web").error();
        assert!(message.contains(mention), "{message}");
    }
    site.assert_clean();
}

#[test]
fn etcd_takes_a_password_from_the_config_a_file_or_the_environment() {
    let site = Site::on_etcd(EtcdOptions { password: true, ..EtcdOptions::default() });
    assert_works(&site, json!({"log_level": "debug"}));
    site.node.write("/run/password", format!("{}\r\n", Etcd::PASSWORD));
    assert_works(&site, json!({"etcd_password": null, "etcd_password_file": "/run/password"}));

    let anonymous =
        site.node.call("ADD", &site.ipv4(json!({"etcd_username": null, "etcd_password": null}))).pod(&site.pod("web"));
    anonymous.run().fails(104, &[]);
    anonymous.env("ETCD_USERNAME", Etcd::USER).env("ETCD_PASSWORD", Etcd::PASSWORD).run().ok();

    let refused = site.add(&site.ipv4(json!({"etcd_password": "wrong-secret", "log_level": "debug"})), "other");
    refused.fails(104, &["password"]);
    let said =
        refused.stdout + &refused.stderr + &site.node.run("find /var/lib/tortie /var/log -type f -exec cat {} +");
    assert!(!said.contains("wrong-secret") && !said.contains(Etcd::PASSWORD), "{said}");
}

#[test]
fn a_kubeconfig_may_have_a_token_a_token_file_or_a_client_certificate() {
    let site = Site::new(Datastore::Kubernetes);
    let (api, token) = (site.api(), User::Plugin.token());
    let identity = api.authority().client(User::Plugin.name());
    site.node.write("/run/token", format!("{token}\n"));
    for user in [
        json!({"token": token}),
        json!({"tokenFile": "/run/token"}),
        json!({"client-certificate": identity.cert_file, "client-key": identity.key_file}),
    ] {
        assert_works(&site, json!({"kubernetes": {"kubeconfig": api.kubeconfig_with(&api.url(), user)}}));
    }
}

#[test]
fn the_policy_keys_stand_in_for_a_kubeconfig_and_beat_one() {
    let site = Site::new(Datastore::Kubernetes);
    let api = site.api();
    let identity = api.authority().client(User::Plugin.name());
    let server = json!({"k8s_api_root": format!("{}/api/v1/", api.url()), "k8s_certificate_authority": api.authority().ca_file()});
    let token = json!({"k8s_auth_token": User::Plugin.token()});
    for user in
        [token.clone(), json!({"k8s_client_certificate": identity.cert_file, "k8s_client_key": identity.key_file})]
    {
        assert_works(&site, json!({"kubernetes": null, "policy": merged(&server, user)}));
    }
    let dead = format!("https://{}", site.hub().unused_port());
    let kubernetes =
        json!({"kubeconfig": api.kubeconfig_with(&dead, json!({"token": "stale"})), "k8s_api_root": api.url()});
    assert_works(&site, json!({"kubernetes": kubernetes, "policy": merged(&token, json!({"k8s_api_root": dead}))}));
}

#[test]
fn a_refused_token_a_missing_right_and_a_missing_kubeconfig_are_told_apart() {
    let site = Site::new(Datastore::Kubernetes);
    let stale =
        site.add(&site.ipv4(json!({"policy": {"k8s_auth_token": "stale-secret"}, "log_level": "debug"})), "web");
    stale.fails(104, &["token"]);
    assert!(!(stale.stdout + &stale.stderr + &log(&site.node)).contains("stale-secret"));
    site.add(&site.ipv4(json!({"policy": {"k8s_auth_token": User::Nobody.token()}})), "web").fails(104, &["nobody"]);
    let (_, message) = site.add(&site.ipv4(json!({"kubernetes": {"kubeconfig": "/run/absent"}})), "web").error();
    assert!(message.contains("/run/absent"), "{message}");
    site.assert_clean();
}

#[test]
fn calico_api_group_is_obeyed_even_where_its_crds_are_missing() {
    let site = Site::new(Datastore::Kubernetes);
    assert_works(&site, json!({"calico_api_group": "crd.projectcalico.org/v1"}));
    let (_, message) = site.add(&site.ipv4(json!({"calico_api_group": "projectcalico.org/v3"})), "web").error();
    assert!(message.contains("projectcalico.org/v3"), "{message}");
    site.assert_clean();
}
