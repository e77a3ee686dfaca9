//! Whether the plugin's own credentials get it to the API server and the datastore.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::Value;
use tortie::StoreKind;
use tortie_connect::Token;
use tortie_datastore::etcd::EtcdBackend;
use tortie_datastore::kubernetes::{Api, KubernetesBackend};
use tortie_datastore::local::LocalBackend;
use tortie_datastore::{Error, KubernetesSettings, Secret, Store};

use super::Machine;
use super::files::Files;
use crate::cluster;
use crate::doctor::report::{Check, Fault, Report};
use crate::doctor::rights::{self, Subject};
use crate::doctor::survey::try_datastore;

const RENEW: &str = "restart Tortie's pod on the node, which requests a new token; the sidecar's log says why it was not \
                     renewed";

/// What the other checks may read through. Each is absent where the config has none, and an error says why it is of no use.
pub struct Access {
    pub api: Result<Option<Api>, String>,
    pub store: Result<Option<Store>, String>,
}

impl Access {
    /// The operator's credentials, where there are any, serve the other checks, since they may list more.
    pub async fn examine(report: &mut Report, machine: &Machine<'_>, operator: &cluster::Options) -> Self {
        let config = &machine.setup.datastore;
        let own_api = match &config.api {
            Some(settings) => examine_api(report, machine, settings, operator).await.map(Some),
            None => Ok(None),
        };
        let api = match operator.connect_if_any() {
            Ok(Some(cluster)) if config.api.is_some() => Ok(Some(cluster.api)),
            Err(error) if config.api.is_some() => Err(error.to_string()),
            _ => own_api.clone(),
        };
        let group = config.api.as_ref().and_then(|settings| settings.api_group);
        let on_api = |api: Option<Api>| api.map(|api| Store::new(KubernetesBackend::new(api, group)));
        let store = match &config.kind {
            Some(StoreKind::Kubernetes) => {
                match own_api.map(on_api) {
                    Ok(store) => _ = examine_store(report, store.map(Ok)).await,
                    Err(reason) if !report.has_found(Check::Datastore) => report.record(Check::Datastore, Err(reason)),
                    Err(_) => {}
                }
                api.clone().map(on_api)
            }
            Some(kind) => examine_store(report, Some(open(machine, kind, operator))).await,
            None => Ok(None),
        };
        Self { api, store }
    }
}

async fn examine_api(
    report: &mut Report,
    machine: &Machine<'_>,
    settings: &KubernetesSettings,
    operator: &cluster::Options,
) -> Result<Api, String> {
    let kubeconfig = settings.kubeconfig.as_ref().and_then(|path| machine.files.text(path).ok());
    let written = settings.token.as_ref().and_then(|token| Token::parse(token.expose()));
    let token = written.or_else(|| Token::in_kubeconfig(kubeconfig.as_ref()?));
    report.record(Check::Token, Ok(Vec::from_iter(token.and_then(|token| ageing(&token, Timestamp::now())))));
    let dial = async {
        let api = Api::new(&on_node(machine.files, settings, kubeconfig), operator.request_timeout)?;
        rights::try_credentials(&api).await.map(|()| api)
    };
    match dial.await {
        Ok(api) => {
            let is_datastore = machine.setup.datastore.kind == Some(StoreKind::Kubernetes);
            let verdict = rights::PLUGIN.faults(&api, Subject::Caller, is_datastore).await;
            report.record(Check::Rbac, verdict.map_err(|error| error.to_string()));
            Ok(api)
        }
        Err(error) => {
            let reason = "the plugin cannot use the API server";
            if !matches!(error, Error::Denied(_)) {
                report.record(Check::Datastore, Ok(vec![Fault::told(error, "correct the plugin's kubeconfig")]));
                report.record_skipped(&[Check::Token], reason);
            } else if !report.has_found(Check::Token) {
                let cause = "the API server rejects the plugin's credentials, as it does once their account is deleted";
                report.record(Check::Token, Ok(vec![Fault::new(cause, RENEW)]));
            }
            report.record_skipped(&[Check::Rbac], reason);
            Err(reason.to_owned())
        }
    }
}

/// Renewal is due at a third of a token's life, so one in its last third has been forgotten.
fn ageing(token: &Token, now: Timestamp) -> Option<Fault> {
    let expiry = Timestamp::from_second(token.expiry()?).ok()?;
    let cause = match std::time::Duration::try_from(expiry.duration_since(now)) {
        Err(_) => format!("the plugin's token expired at {expiry}, by this node's clock"),
        Ok(left) if left < token.lifetime()? / 3 => {
            format!("the plugin's token expires at {expiry}, and is overdue for renewal")
        }
        Ok(_) => return None,
    };
    Some(Fault::new(cause, RENEW))
}

/// The settings, with each file that they or the kubeconfig name where this process finds it.
fn on_node(files: &Files, settings: &KubernetesSettings, kubeconfig: Option<String>) -> KubernetesSettings {
    let mut settings = settings.clone();
    let parsed = kubeconfig.and_then(|text| serde_saphyr::from_str::<Value>(&text).ok());
    if let Some((mut config, path)) = parsed.zip(settings.kubeconfig.as_ref()) {
        locate_files_in(&mut config, files, &path.with_file_name(""));
        settings.kubeconfig_text = Some(Secret::new(config.to_string()));
    }
    let KubernetesSettings { kubeconfig, token_file, ca_file, cert_file, key_file, .. } = &mut settings;
    locate_all(files, [kubeconfig, token_file, ca_file, cert_file, key_file]);
    settings
}

fn locate_files_in(value: &mut Value, files: &Files, folder: &Path) {
    const FILE_KEYS: [&str; 4] = ["certificate-authority", "client-certificate", "client-key", "tokenFile"];
    value.as_array_mut().into_iter().flatten().for_each(|item| locate_files_in(item, files, folder));
    for (key, value) in value.as_object_mut().into_iter().flatten() {
        match value.as_str().filter(|path| !path.is_empty() && FILE_KEYS.contains(&key.as_str())) {
            Some(path) => *value = files.locate(&folder.join(path)).to_string_lossy().into(),
            None => locate_files_in(value, files, folder),
        }
    }
}

fn locate_all<const N: usize>(files: &Files, paths: [&mut Option<PathBuf>; N]) {
    paths.into_iter().flatten().for_each(|path| *path = files.locate(path));
}

fn open(machine: &Machine<'_>, kind: &StoreKind, operator: &cluster::Options) -> Result<Store, Error> {
    let (files, timeout) = (machine.files, operator.request_timeout);
    let StoreKind::Etcd { settings, password_file } = kind else {
        return Ok(Store::new(LocalBackend::new(&files.locate(&machine.setup.state_dir.join("store")), timeout)));
    };
    let mut settings = settings.clone();
    locate_all(files, [&mut settings.ca_file, &mut settings.cert_file, &mut settings.key_file]);
    if let Some(((_, password), path)) = settings.user.as_mut().zip(password_file.as_ref()) {
        let unusable = || Error::Misconfigured(format!("{path:?} holds no password; correct etcd_password_file"));
        *password = Secret::new(files.first_text(std::slice::from_ref(path)).ok_or_else(unusable)?.1);
    }
    Ok(Store::new(EtcdBackend::new(&settings, timeout)?))
}

async fn examine_store(report: &mut Report, store: Option<Result<Store, Error>>) -> Result<Option<Store>, String> {
    let Some(store) = store else { return Ok(None) };
    let tried = async {
        let store = store?;
        let faults = try_datastore(&store).await?;
        // Without its CRDs, the Kubernetes datastore has no such object, but fails a list.
        store.scan(tortie_datastore::Scope::Pools, tortie_datastore::Detail::Keys).next_page().await?;
        Ok((faults, store))
    };
    let unusable = "the plugin cannot read the datastore".to_owned();
    let (verdict, store) = match tried.await {
        Ok((faults, store)) => (Ok(faults), Ok(Some(store))),
        Err(Error::Denied(_)) if report.has_found(Check::Rbac) => (Err(unusable.clone()), Err(unusable)),
        Err(error) => (Ok(vec![Fault::told(error, "check the datastore, and the way to it")]), Err(unusable)),
    };
    report.record(Check::Datastore, verdict);
    store
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_a_fault_from_the_last_third_of_its_life() {
        let claims = data_encoding::BASE64URL_NOPAD.encode(br#"{"iat": 0, "exp": 900}"#);
        let token = Token::parse(&format!("e30.{claims}.c2ln")).unwrap();
        let cause = |now| ageing(&token, Timestamp::from_second(now).unwrap()).map(|fault| fault.cause);
        assert_eq!(cause(600), None);
        assert!(cause(601).unwrap().contains("overdue") && cause(901).unwrap().contains("expired at 1970-01-01T00:15"));
    }
}
