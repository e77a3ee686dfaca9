//! Which datastore, and how to reach it and the API server.

use std::path::PathBuf;
use std::time::Duration;

use tortie_datastore::{ApiGroup, EtcdSettings, KubernetesSettings, Secret};

use super::document::Section;
use super::keys::misspelling_of;
use crate::cni::Variables;
use crate::error::{Error, Result};
use crate::persona::Dialect;

#[derive(Clone, Debug, PartialEq)]
pub struct DatastoreConfig {
    /// Only a config that delegates its IPAM may name none.
    pub kind: Option<StoreKind>,
    /// Present with the Kubernetes datastore, and wherever the config gives a way to the API server.
    pub api: Option<KubernetesSettings>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StoreKind {
    Local,
    Etcd { settings: Box<EtcdSettings>, password_file: Option<PathBuf> },
    Kubernetes,
}

impl DatastoreConfig {
    pub fn parse(root: &Section<'_>, dialect: Dialect, needs_store: bool, variables: Variables<'_>) -> Result<Self> {
        let any_variable = |name: &str| variables(&format!("CALICO_{name}")).or_else(|| variables(name));
        let no_variable = |_: &str| None;
        // What the runtime happens to inherit must not redirect a config that is complete in itself.
        let fallback = |complete: bool| -> Variables<'_> {
            if complete && dialect == Dialect::Tortie { &no_variable } else { &any_variable }
        };
        let written_api = api_settings(root, &no_variable)?;
        let (has_etcd, has_api) = (names_etcd(root, &no_variable)?, names_server(&written_api));
        let (etcd_fallback, api_fallback) = (fallback(has_etcd), fallback(has_api));
        let kind = match kind_name(root, dialect, fallback(has_etcd || has_api || !needs_store), has_api)?.as_deref() {
            None => None,
            Some("local") => Some(StoreKind::Local),
            Some("etcdv3" | "etcd") => Some(etcd(root, etcd_fallback, &any_variable)?),
            Some("kubernetes") => Some(StoreKind::Kubernetes),
            Some(other) => {
                return Err(root.invalid("datastore_type", format!("is {other:?}; use local, etcdv3 or kubernetes")));
            }
        };
        let api = match kind {
            Some(StoreKind::Kubernetes) => Some(store_api(root, dialect, api_fallback)?),
            _ => has_api.then_some(written_api),
        };
        root.integer("qps")?;
        root.integer("burst")?;
        let timeout = Duration::from_secs(root.number("datastore_timeout_seconds", 1, 60)?.unwrap_or(10).into());
        Ok(Self { kind, api, timeout })
    }
}

fn kind_name(root: &Section<'_>, dialect: Dialect, fallback: Variables<'_>, has_api: bool) -> Result<Option<String>> {
    if let Some(name) = root.text("datastore_type")? {
        return Ok(Some(name.to_ascii_lowercase()));
    }
    let has_etcd = names_etcd(root, fallback)?;
    let written_etcd = names_etcd(root, &|_| None)?;
    for meant in ["datastore_type"].into_iter().chain((!has_etcd).then_some("etcd_endpoints")) {
        if let Some(typed) = misspelling_of(root, meant) {
            return Err(Error::Config(format!(
                "the datastore is in doubt: key {typed:?} is unknown; did you mean {meant}?"
            )));
        }
    }
    let has_api = has_api || dialect == Dialect::Calico || names_server(&api_settings(root, fallback)?);
    let implied = if has_etcd { Some("etcdv3") } else { has_api.then_some("kubernetes") };
    let from_variable = fallback("DATASTORE_TYPE").filter(|_| !written_etcd);
    Ok(from_variable.map(|name| name.trim().to_ascii_lowercase()).or(implied.map(str::to_owned)))
}

fn names_etcd(root: &Section<'_>, fallback: Variables<'_>) -> Result<bool> {
    let (endpoints, domain) = etcd_location(root, fallback)?;
    Ok(!endpoints.is_empty() || domain.is_some())
}

fn names_server(settings: &KubernetesSettings) -> bool {
    settings.kubeconfig.is_some() || settings.server.is_some()
}

fn etcd_location(root: &Section<'_>, fallback: Variables<'_>) -> Result<(Vec<String>, Option<String>)> {
    let (mut endpoints, domain) = (root.list("etcd_endpoints")?, root.text("etcd_discovery_srv")?);
    if endpoints.is_empty() && domain.is_none() {
        let scheme = root.text("etcd_scheme")?.map(|scheme| format!("{scheme}://")).unwrap_or_default();
        endpoints.extend(root.text("etcd_authority")?.map(|authority| format!("{scheme}{authority}")));
    }
    if !endpoints.is_empty() || domain.is_some() {
        return Ok((endpoints, domain));
    }
    let listed = fallback("ETCD_ENDPOINTS").unwrap_or_default();
    let endpoints = listed.split(',').map(str::trim).filter(|endpoint| !endpoint.is_empty()).map(str::to_owned);
    Ok((endpoints.collect(), fallback("ETCD_DISCOVERY_SRV")))
}

fn etcd(root: &Section<'_>, fallback: Variables<'_>, variables: Variables<'_>) -> Result<StoreKind> {
    let mut settings = EtcdSettings::default();
    (settings.endpoints, settings.discovery_srv) = etcd_location(root, fallback)?;
    match (settings.endpoints.is_empty(), settings.discovery_srv.is_some()) {
        (true, false) => return Err(root.invalid("etcd_endpoints", "is missing; list etcd's client URLs in it")),
        (false, true) => return Err(root.invalid("etcd_endpoints", "and etcd_discovery_srv are both set; keep one")),
        _ => {}
    }
    let file = |key: &str| Ok::<_, Error>(root.file(key)?.or_else(|| fallback(&key.to_uppercase()).map(PathBuf::from)));
    settings.ca_file = file("etcd_ca_cert_file")?;
    settings.cert_file = file("etcd_cert_file")?;
    settings.key_file = file("etcd_key_file")?;
    if settings.cert_file.is_some() != settings.key_file.is_some() {
        return Err(root.invalid("etcd_cert_file", "and etcd_key_file go together; set both or neither"));
    }

    let (password, password_file) = (root.verbatim("etcd_password")?, root.file("etcd_password_file")?);
    settings.user = match (root.text("etcd_username")?, password, &password_file) {
        (Some(user), Some(_), None) | (Some(user), None, Some(_)) => {
            Some((user, Secret::new(password.unwrap_or_default())))
        }
        (None, None, None) => variables("ETCD_USERNAME").zip(variables("ETCD_PASSWORD").map(Secret::new)),
        _ => {
            let rule = "goes with one of etcd_password and etcd_password_file; set two of the three, or none";
            return Err(root.invalid("etcd_username", rule));
        }
    };
    Ok(StoreKind::Etcd { settings: Box::new(settings), password_file })
}

fn store_api(root: &Section<'_>, dialect: Dialect, fallback: Variables<'_>) -> Result<KubernetesSettings> {
    let mut settings = api_settings(root, fallback)?;
    if !names_server(&settings) && dialect == Dialect::Calico {
        settings.kubeconfig = fallback("HOME").map(|home| PathBuf::from(home).join(".kube/config"));
    }
    if !names_server(&settings) {
        return Err(Error::Config("the Kubernetes datastore needs kubernetes.kubeconfig; set it".to_owned()));
    }
    Ok(settings)
}

fn api_settings(root: &Section<'_>, fallback: Variables<'_>) -> Result<KubernetesSettings> {
    let (kubernetes, policy) = (root.section("kubernetes")?, root.section("policy")?);
    let variable_file = |name: &str| fallback(name).map(PathBuf::from);
    let policy_root = policy.text("k8s_api_root")?.map(|url| server_of(&url).to_owned());
    let group = root.text("calico_api_group")?.or_else(|| fallback("CALICO_API_GROUP"));

    let mut settings = KubernetesSettings::default();
    settings.kubeconfig = kubernetes.file("kubeconfig")?.or_else(|| variable_file("KUBECONFIG"));
    settings.server = kubernetes.text("k8s_api_root")?.or(policy_root).or_else(|| fallback("K8S_API_ENDPOINT"));
    settings.token = policy.text("k8s_auth_token")?.map(Secret::new);
    settings.ca_file = policy.file("k8s_certificate_authority")?.or_else(|| variable_file("K8S_CA_FILE"));
    settings.cert_file = policy.file("k8s_client_certificate")?.or_else(|| variable_file("K8S_CERT_FILE"));
    settings.key_file = policy.file("k8s_client_key")?.or_else(|| variable_file("K8S_KEY_FILE"));
    settings.context = fallback("K8S_CURRENT_CONTEXT");
    settings.insecure_skip_tls_verify = fallback("K8S_INSECURE_SKIP_TLS_VERIFY")
        .is_some_and(|text| matches!(text.to_ascii_lowercase().as_str(), "1" | "t" | "true"));
    settings.api_group = group.map(|group| api_group(&group));
    Ok(settings)
}

/// Old configs give the URL with `/api/v1/` on its end. A host that is itself called `api` must survive.
fn server_of(url: &str) -> &str {
    let host_start = url.find("://").map_or(0, |scheme_end| scheme_end + 3);
    url[host_start..].find("/api/").map_or(url, |path_start| &url[..host_start + path_start])
}

fn api_group(text: &str) -> ApiGroup {
    if text.eq_ignore_ascii_case("projectcalico.org/v3") {
        return ApiGroup::V3;
    }
    if !text.eq_ignore_ascii_case("crd.projectcalico.org/v1") {
        log::warn!("calico_api_group {text:?} is taken as crd.projectcalico.org/v1; use that or projectcalico.org/v3");
    }
    ApiGroup::V1
}
