//! The kubeconfig, completed and overridden by the settings.

use std::path::{Path, PathBuf};

use data_encoding::BASE64;
use http::HeaderValue;
use kube::Config;
use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;

use crate::tls::{Identity, Pem};
use crate::{Error, KubernetesSettings, text};

/// Where the server is, and who we are to it.
pub struct Access {
    /// Holds no credentials.
    pub config: Config,
    pub authorization: Authorization,
    pub identity: Option<Identity>,
}

/// The `Authorization` header. kube's own layer would send a token file's trailing newline.
pub struct Authorization {
    header: Option<HeaderValue>,
    token_file: Option<PathBuf>,
}

impl Authorization {
    /// A token file is read for each request, since the kubelet replaces it before the token expires.
    pub fn header(&self) -> Option<HeaderValue> {
        self.token_file.as_deref().and_then(|path| read_token(path).ok()).or_else(|| self.header.clone())
    }
}

/// Takes nothing from the environment: no default kubeconfig, and no proxy.
pub fn load(settings: &KubernetesSettings) -> Result<Access, Error> {
    let (cluster, user) = context_of(settings)?;
    refuse_unsupported(&cluster, &user, settings)?;
    let mut config = Config::new(url_of(&cluster, settings)?);
    config.default_retry = false;
    config.accept_invalid_certs = settings.insecure_skip_tls_verify
        || (settings.ca_file.is_none() && cluster.insecure_skip_tls_verify.unwrap_or_default());
    // With no list at all, kube would load the system's roots even though nothing is checked.
    config.root_cert = if config.accept_invalid_certs { Some(Vec::new()) } else { authorities(&cluster, settings)? };
    config.tls_server_name = filled(cluster.tls_server_name.as_deref()).map(Into::into);
    let (authorization, identity) = (authorization(&user, settings)?, identity(&user, settings)?);
    config.auth_info = AuthInfo {
        impersonate: user.impersonate,
        impersonate_uid: user.impersonate_uid,
        impersonate_groups: user.impersonate_groups,
        impersonate_user_extra: user.impersonate_user_extra,
        ..AuthInfo::default()
    };
    Ok(Access { config, authorization, identity })
}

/// What [`super::Api::server`] would give, without the cost of setting a client up.
pub fn server_of(settings: &KubernetesSettings) -> Result<String, Error> {
    Ok(url_of(&context_of(settings)?.0, settings)?.to_string().trim_end_matches('/').to_owned())
}

fn context_of(settings: &KubernetesSettings) -> Result<(Cluster, AuthInfo), Error> {
    Ok(match (&settings.kubeconfig_text, &settings.kubeconfig) {
        (Some(text), _) => Kubeconfig::from_yaml(text.expose())
            .map_err(|_| "is not valid; correct its YAML".to_owned())
            .and_then(|kubeconfig| select(kubeconfig, settings.context.as_deref()))
            .map_err(|problem| Error::Misconfigured(format!("the kubeconfig {problem}")))?,
        (None, Some(path)) => select(read_kubeconfig(path)?, settings.context.as_deref())
            .map_err(|problem| Error::Misconfigured(format!("the kubeconfig {path:?} {problem}")))?,
        (None, None) => Default::default(),
    })
}

fn url_of(cluster: &Cluster, settings: &KubernetesSettings) -> Result<http::Uri, Error> {
    let server = filled(settings.server.as_deref()).or(filled(cluster.server.as_deref())).ok_or_else(|| {
        let fix = "set kubernetes.kubeconfig to a file that names a server, or set kubernetes.k8s_api_root";
        Error::Misconfigured(format!("the Kubernetes API server's address is not set; {fix}"))
    })?;
    server_url(server)
}

fn filled(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}

fn read_kubeconfig(path: &Path) -> Result<Kubeconfig, Error> {
    Kubeconfig::read_from(path).map_err(|error| {
        Error::Misconfigured(match error {
            KubeconfigError::ReadConfig(error, _) => {
                format!("cannot read the kubeconfig {path:?}: {error}; check its path")
            }
            // The parser's own message quotes the lines around the fault, and one of them may hold a token.
            KubeconfigError::Parse(error) => {
                let place = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
                format!("the kubeconfig {path:?} is not valid{place}; correct its YAML")
            }
            other => format!("the kubeconfig {path:?} is not valid: {other}; correct it"),
        })
    })
}

fn select(kubeconfig: Kubeconfig, wanted: Option<&str>) -> Result<(Cluster, AuthInfo), String> {
    let Kubeconfig { clusters, auth_infos, contexts, current_context, .. } = kubeconfig;
    let context = match (filled(wanted).or(filled(current_context.as_deref())), contexts.as_slice()) {
        (Some(name), _) => contexts
            .iter()
            .find(|context| context.name == name)
            .ok_or_else(|| format!("has no context {name:?}; name one that it has"))?,
        (None, [only]) => only,
        (None, []) => return Ok(Default::default()),
        (None, _) => return Err("has several contexts and no current-context; set one".to_owned()),
    };
    let context = context.context.clone().unwrap_or_default();
    let missing = |kind: &str, name: &str| format!("has no {kind} {name:?}, which its context names; add it");
    let cluster = match filled(Some(&context.cluster)) {
        Some(name) => clusters.into_iter().find(|c| c.name == name).ok_or_else(|| missing("cluster", name))?.cluster,
        None => None,
    };
    let user = match filled(context.user.as_deref()) {
        Some(name) => auth_infos.into_iter().find(|u| u.name == name).ok_or_else(|| missing("user", name))?.auth_info,
        None => None,
    };
    Ok((cluster.unwrap_or_default(), user.unwrap_or_default()))
}

fn refuse_unsupported(cluster: &Cluster, user: &AuthInfo, settings: &KubernetesSettings) -> Result<(), Error> {
    let overridden = settings.token.is_some() || settings.token_file.is_some() || settings.cert_file.is_some();
    let no_programs = "Tortie starts no programs; give the user a token, a tokenFile or a client certificate";
    let (key, fix) = if user.exec.is_some() && !overridden {
        ("exec", no_programs)
    } else if user.auth_provider.is_some() && !overridden {
        ("auth-provider", no_programs)
    } else if filled(cluster.proxy_url.as_deref()).is_some() {
        ("proxy-url", "Tortie dials the server itself; remove the key")
    } else {
        return Ok(());
    };
    Err(Error::Misconfigured(format!("the kubeconfig uses {key}, but {fix}")))
}

fn server_url(typed: &str) -> Result<http::Uri, Error> {
    let (scheme, rest) = text::split_url(typed);
    let scheme = scheme.as_deref().unwrap_or("https");
    let valid = matches!(scheme, "http" | "https") && rest.split('/').next().is_some_and(text::is_host_and_port);
    // Calico's installer brackets every address, IPv4 ones too, and Go accepts that.
    let unbracketed =
        rest.strip_prefix('[').and_then(|rest| rest.split_once(']')).filter(|(host, _)| !host.contains(':'));
    if let Some((host, tail)) = unbracketed {
        return server_url(&format!("{scheme}://{host}{tail}"));
    }
    format!("{scheme}://{rest}").parse().ok().filter(|_| valid).ok_or_else(|| {
        Error::Misconfigured(format!(
            "the Kubernetes API server's address {rest:?} is not valid; write https://host:port, with an IPv6 address \
             in brackets"
        ))
    })
}

/// kube turns an empty path into the kubeconfig's own folder.
fn filled_path(path: Option<&str>) -> Option<&Path> {
    filled(path).filter(|path| !path.ends_with('/')).map(Path::new)
}

/// One PEM item: from the settings' file, else the kubeconfig's inline data, else the kubeconfig's file.
fn pem(role: &str, setting: Option<&Path>, data: Option<&str>, file: Option<&str>) -> Result<Option<Pem>, Error> {
    match (setting, filled(data), filled_path(file)) {
        (Some(path), ..) | (None, None, Some(path)) => Pem::read(role, path).map(Some),
        (None, Some(data), _) => {
            let origin = format!("{role} in the kubeconfig");
            match BASE64.decode(data.split_whitespace().collect::<String>().as_bytes()) {
                Ok(bytes) => Ok(Some(Pem { origin, bytes: text::without_bom(&bytes).to_vec() })),
                Err(_) => Err(Error::Misconfigured(format!("the {origin} is not base64; encode it again"))),
            }
        }
        (None, None, None) => Ok(None),
    }
}

fn authorities(cluster: &Cluster, settings: &KubernetesSettings) -> Result<Option<Vec<Vec<u8>>>, Error> {
    let (data, file) = (cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.as_deref());
    let Some(pem) = pem("Kubernetes CA", settings.ca_file.as_deref(), data, file)? else { return Ok(None) };
    Ok(Some(pem.certificates()?.iter().map(|der| der.to_vec()).collect()))
}

fn identity(user: &AuthInfo, settings: &KubernetesSettings) -> Result<Option<Identity>, Error> {
    let (data, file) = (user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
    let certificate = pem("Kubernetes client certificate", settings.cert_file.as_deref(), data, file)?;
    let (data, file) = (user.client_key_data.as_ref().map(ExposeSecret::expose_secret), user.client_key.as_deref());
    match (certificate, pem("Kubernetes client key", settings.key_file.as_deref(), data, file)?) {
        (Some(certificate), Some(key)) => Ok(Some(Identity { certificate, key })),
        (None, None) => Ok(None),
        _ => Err(Error::Misconfigured("set both a Kubernetes client certificate and its key, or neither".to_owned())),
    }
}

fn authorization(user: &AuthInfo, settings: &KubernetesSettings) -> Result<Authorization, Error> {
    let fixed = |header| Ok(Authorization { header, token_file: None });
    if let Some(token) = filled(settings.token.as_ref().map(|token| token.expose())) {
        return fixed(Some(header("Bearer", token)?));
    }
    // As in client-go, a file beats an inline token.
    if let Some(path) = settings.token_file.as_deref().or(filled_path(user.token_file.as_deref())) {
        return Ok(Authorization { header: Some(read_token(path)?), token_file: Some(path.to_owned()) });
    }
    if let Some(token) = filled(user.token.as_ref().map(ExposeSecret::expose_secret)) {
        return fixed(Some(header("Bearer", token)?));
    }
    let basic = filled(user.username.as_deref()).zip(user.password.as_ref());
    let basic = basic.map(|(name, password)| BASE64.encode(format!("{name}:{}", password.expose_secret()).as_bytes()));
    fixed(basic.map(|encoded| header("Basic", &encoded)).transpose()?)
}

fn read_token(path: &Path) -> Result<HeaderValue, Error> {
    match String::from_utf8_lossy(&text::read_setting("Kubernetes token file", path)?).trim() {
        "" => Err(Error::Misconfigured(format!("the Kubernetes token file {path:?} is empty; put a token in it"))),
        token => header("Bearer", token),
    }
}

fn header(scheme: &str, credentials: &str) -> Result<HeaderValue, Error> {
    let mut header = HeaderValue::try_from(format!("{scheme} {credentials}")).map_err(|_| {
        Error::Misconfigured("the Kubernetes token holds a control character; put it on one line".to_owned())
    })?;
    header.set_sensitive(true);
    Ok(header)
}
