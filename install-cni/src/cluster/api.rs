//! The API server, as the installer and as the plugin see it.

use std::path::PathBuf;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::Value;
use tortie_datastore::kubernetes::{Api as Client, ApiPath};
use tortie_datastore::{Error as ApiError, KubernetesSettings, Secret};

use super::{Pod, Token};
use crate::settings::variable;

const PATIENCE: Duration = Duration::from_secs(10);
/// Short, because a check that gets no answer changes nothing.
const CHECK_PATIENCE: Duration = Duration::from_secs(3);

/// Whether the server said no, so that trying again will not help.
pub fn is_refusal(error: &ApiError) -> bool {
    matches!(error, ApiError::Denied(_) | ApiError::Rejected(_))
}

pub struct Api {
    pod: Pod,
    /// The connection of the last check, and its token. An idle sidecar makes no other.
    checker: Option<(String, Client)>,
}

impl Api {
    /// Keeps `last`'s connection unless the server or its CA has changed.
    pub fn new(pod: Pod, last: Option<Self>) -> Self {
        Self { checker: last.filter(|last| last.pod.server == pod.server).and_then(|last| last.checker), pod }
    }

    pub fn pod(&self) -> &Pod {
        &self.pod
    }

    /// A client with the installer's own rights.
    pub fn client(&self) -> Result<Client, ApiError> {
        let settings = match variable("KUBECONFIG") {
            Some(file) => {
                let mut settings = KubernetesSettings::default();
                settings.kubeconfig = Some(PathBuf::from(file));
                settings
            }
            None => self.settings(&self.pod.token),
        };
        Client::new(&settings, PATIENCE)
    }

    pub async fn get(&self, path: &[&str]) -> Result<Option<Value>, ApiError> {
        self.client()?.get(&ApiPath::new(path.iter().copied())).await
    }

    /// `/version` is the cheapest request there is and open to all, yet a bad token is refused even there.
    pub async fn rejects(&mut self, token: &Token) -> bool {
        if self.checker.as_ref().is_none_or(|(last, _)| last != token.expose()) {
            let client = Client::new(&self.settings(token), CHECK_PATIENCE);
            self.checker = client.ok().map(|client| (token.expose().to_owned(), client));
        }
        let Some((_, client)) = &self.checker else { return false };
        matches!(client.get::<IgnoredAny>(&ApiPath::new(["version"])).await, Err(ApiError::Denied(_)))
    }

    fn settings(&self, token: &Token) -> KubernetesSettings {
        let mut settings = KubernetesSettings::default();
        settings.server = Some(self.pod.server.url.clone());
        settings.token = Some(Secret::new(token.expose()));
        settings.insecure_skip_tls_verify = self.pod.server.ca.is_none();
        settings.ca_file = self.pod.server.ca.as_ref().map(|_| self.pod.ca_file.clone());
        settings
    }
}
