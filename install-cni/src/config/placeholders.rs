//! The value of every placeholder.

use super::Brand;
use super::template::Values;
use crate::settings::variable;

/// Placeholders that take the variable of the same name, with their defaults.
const FROM_ENVIRONMENT: [(&str, &str); 12] = [
    ("CALICO_API_GROUP", "crd.projectcalico.org/v1"),
    ("CNI_MTU", "1500"),
    ("DATASTORE_TYPE", "kubernetes"),
    ("ETCD_DISCOVERY_SRV", ""),
    ("ETCD_ENDPOINTS", ""),
    ("KUBERNETES_SERVICE_HOST", ""),
    ("KUBERNETES_SERVICE_PORT", ""),
    ("LOG_FILE_MAX_AGE", "30"),
    ("LOG_FILE_MAX_COUNT", "10"),
    ("LOG_FILE_MAX_SIZE", "100"),
    ("LOG_LEVEL", "info"),
    ("REQUIRE_MTU_FILE", "false"),
];

const TLS_FILES: [(&str, &str); 3] =
    [("ETCD_CA_CERT_FILE", "etcd-ca"), ("ETCD_CERT_FILE", "etcd-cert"), ("ETCD_KEY_FILE", "etcd-key")];

/// What the installer has found out, for the other placeholders.
#[derive(Default)]
pub struct Facts<'a> {
    pub net_dir: &'a str,
    pub node_name: &'a str,
    pub token: &'a str,
    pub tls_files: Vec<&'static str>,
    pub has_ipv4_pool: bool,
    pub has_ipv6_pool: bool,
    pub flannel_mtu: u16,
}

impl Facts<'_> {
    pub fn values(&self, brand: Brand) -> Values {
        let on_host = |name: String| format!("{}/{name}", self.net_dir);
        let log_file = match brand {
            Brand::Tortie => "/var/log/tortie/cni.log",
            Brand::Calico => "/var/log/calico/cni/cni.log",
        };
        let mut values = Values::from([
            ("ASSIGN_IPV4", self.has_ipv4_pool.to_string()),
            ("ASSIGN_IPV6", self.has_ipv6_pool.to_string()),
            ("FLANNEL_MTU", self.flannel_mtu.to_string()),
            ("KUBECONFIG_FILENAME", brand.kubeconfig()),
            ("KUBECONFIG_FILEPATH", on_host(brand.kubeconfig())),
            ("KUBERNETES_NODE_NAME", self.node_name.to_owned()),
            ("SERVICEACCOUNT_TOKEN", self.token.to_owned()),
        ]);
        for (name, default) in FROM_ENVIRONMENT.into_iter().chain([("LOG_FILE_PATH", log_file)]) {
            values.insert(name, variable(name).unwrap_or_else(|| default.to_owned()));
        }
        for (name, file) in TLS_FILES {
            let path = self.tls_files.contains(&file).then(|| on_host(brand.tls_file(file)));
            values.insert(name, path.unwrap_or_default());
        }
        values
    }
}
