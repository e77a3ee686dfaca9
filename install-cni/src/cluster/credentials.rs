//! Chooses the plugin's token. The pod's own is a last resort: it has the DaemonSet's rights and dies with the pod.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use tortie_datastore::Error as ApiError;
use tortie_datastore::kubernetes::ApiPath;

use super::{Api, Token, is_refusal, read_token};
use crate::config::Brand;
use crate::error::Error;
use crate::report::Warnings;
use crate::settings::{Settings, variable};

pub struct Credentials<'a> {
    settings: &'a Settings,
    /// The life that the server last granted, which its operator may have capped.
    granted: Option<Duration>,
    /// Why the token is overdue, while it is.
    pub stall: Option<String>,
}

impl<'a> Credentials<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, granted: None, stall: None }
    }

    pub async fn token(&mut self, api: &mut Api, brand: Brand, warnings: &mut Warnings) -> Result<Token, Error> {
        self.stall = None;
        if let Some(path) = variable("CNI_TOKEN_FILE") {
            let token = read_token(Path::new(&path))?;
            self.stall = api.rejects(&token).await.then(|| format!("the API server rejects the token in {path}"));
            return Ok(token);
        }
        let mut accounts = Accounts::choose(api, brand);
        let text = std::fs::read_to_string(self.settings.conf_dir.join(brand.kubeconfig())).unwrap_or_default();
        let installed = Token::in_kubeconfig(&text);
        // The plugin's account may be gone only for a moment. A sidecar waits for it rather than lend its own rights.
        if self.settings.sleep
            && installed.as_ref().and_then(Token::account).is_some_and(|(_, name)| name == accounts.preferred)
        {
            (accounts.own, accounts.explicit) = (None, true);
        }
        let working = match &installed {
            Some(token) if accounts.issued(token) && !api.rejects(token).await => Some(token),
            _ => None,
        };
        if let Some(token) = working.filter(|token| self.can_keep(token)) {
            return Ok(token.clone());
        }
        let cause = match accounts.request(api, self.settings.token_lifetime()).await {
            Ok(new) => {
                self.granted = new.lifetime();
                self.warn_of_cap(warnings);
                if !self.settings.sleep && new.account().is_some_and(|(_, name)| name != accounts.preferred) {
                    warnings.warn(format_args!(
                        "the plugin gets a long-lived token with all the rights of this pod's account; to avoid that, \
                         create the account {:?} and allow this pod's to create serviceaccounts/token for it",
                        accounts.preferred
                    ));
                }
                // It may turn out that the old one is as long-lived as this server allows.
                return Ok(working.filter(|token| self.can_keep(token)).cloned().unwrap_or(new));
            }
            Err(cause) => cause,
        };
        let own = &api.pod().token;
        let may_use_own = !accounts.explicit && (is_refusal(&cause) || own.lifetime().is_none());
        let error = Error::Token { account: accounts.preferred, cause };
        match &installed {
            Some(token) if self.settings.sleep && (working.is_some() || !may_use_own) => {
                self.stall = Some(error.to_string());
                Ok(token.clone())
            }
            _ if may_use_own => Ok(last_resort(own, &error, warnings)),
            _ => Err(error),
        }
    }

    /// Whether it is young, and about as long-lived as a new one would be.
    fn can_keep(&self, token: &Token) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let wanted = self.settings.token_lifetime();
        token.is_fresh(now, wanted, self.settings.token_refresh_interval)
            && token.lifetime().is_some_and(|life| life >= self.granted.unwrap_or(wanted).mul_f32(0.9))
    }

    fn warn_of_cap(&self, warnings: &mut Warnings) {
        let capped = self.granted.filter(|granted| *granted < self.settings.token_lifetime().mul_f32(0.9));
        if let Some(granted) = capped.filter(|_| !self.settings.sleep) {
            warnings.warn(format_args!(
                "the API server caps the token's life at {} minutes. Unless the sidecar or calico-node renews it, \
                 pods will stop starting after that; CNI_TOKEN_FILE can supply a token that does not expire",
                granted.as_secs() / 60
            ));
        }
    }
}

fn last_resort(own: &Token, error: &Error, warnings: &mut Warnings) -> Token {
    let risk = if own.lifetime().is_some() { ", which expires and dies with this pod" } else { "" };
    warnings.warn(format_args!(
        "{error}. The plugin gets this pod's own token{risk}; to avoid that, create that account and allow this pod's \
         to create serviceaccounts/token for it"
    ));
    own.clone()
}

/// The service accounts that the plugin may act as.
struct Accounts {
    namespace: String,
    preferred: String,
    /// The pod's own account. Calico's manifests had no other before v3.26.
    own: Option<String>,
    /// An operator who names the account gets that one or an error.
    explicit: bool,
}

impl Accounts {
    fn choose(api: &Api, brand: Brand) -> Self {
        let named = variable("CALICO_CNI_SERVICE_ACCOUNT");
        Self {
            namespace: api.pod().namespace.clone(),
            own: api.pod().token.account().filter(|_| named.is_none()).map(|(_, name)| name.to_owned()),
            explicit: named.is_some(),
            preferred: named.unwrap_or_else(|| brand.service_account().to_owned()),
        }
    }

    /// Whether [`Self::request`] could have given this token. One that is bound to a pod dies in the next update.
    fn issued(&self, token: &Token) -> bool {
        let is_listed = |name| name == self.preferred || Some(name) == self.own.as_deref();
        token.account().is_some_and(|(namespace, name)| namespace == self.namespace && is_listed(name))
            && token.lifetime().is_some()
            && token.bound_to("pod").is_none()
    }

    async fn request(&self, api: &Api, lifetime: Duration) -> Result<Token, ApiError> {
        match (self.request_for(&self.preferred, api, lifetime).await, &self.own) {
            (Err(cause), Some(own)) if is_refusal(&cause) => self.request_for(own, api, lifetime).await.or(Err(cause)),
            (answer, _) => answer,
        }
    }

    /// Asks for a token that is bound to no object, so that it outlives this pod.
    async fn request_for(&self, account: &str, api: &Api, lifetime: Duration) -> Result<Token, ApiError> {
        let path = ApiPath::new(["api", "v1", "namespaces", &self.namespace, "serviceaccounts", account, "token"]);
        let spec = json!({"expirationSeconds": lifetime.as_secs()});
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
        let answer: Value = api.client()?.create(&path, &request).await?.unwrap_or_default();
        let token = answer["status"]["token"].as_str().and_then(Token::parse);
        token.ok_or_else(|| ApiError::Unavailable("the API server's answer holds no token".to_owned()))
    }
}
