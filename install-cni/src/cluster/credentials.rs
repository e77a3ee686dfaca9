//! Chooses the plugin's token. The pod's own is a last resort: it has the DaemonSet's rights and dies with the pod.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use tortie_datastore::Error as ApiError;
use tortie_datastore::kubernetes::ApiPath;

use super::{Api, Token, is_refusal, kubeconfig};
use crate::config::Brand;
use crate::error::Error;
use crate::report::Warnings;
use crate::settings::{Settings, variable};

pub struct Credentials<'a> {
    settings: &'a Settings,
    /// The longest life that the server has granted us, which its operator may have capped.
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
            let token = Token::read(Path::new(&path))?;
            self.stall = api.rejects(&token).await.then(|| format!("the API server rejects the token in {path}"));
            return Ok(token);
        }
        let accounts = Accounts::choose(api, brand);
        let text = std::fs::read_to_string(self.settings.conf_dir.join(brand.kubeconfig())).unwrap_or_default();
        let installed = kubeconfig::token_in(&text);
        let keeper = match &installed {
            Some(token) if self.is_fresh(token, api, &accounts) && !api.rejects(token).await => Some(token),
            _ => None,
        };
        let lasts = |token: &&Token, life: Duration| token.lifetime().is_some_and(|own| own >= life.mul_f32(0.9));
        if let Some(token) = keeper.filter(|it| lasts(it, self.granted.unwrap_or(self.settings.token_lifetime()))) {
            return Ok(token.clone());
        }
        match self.request(api, &accounts, warnings).await {
            // If the new one is no longer-lived, the server has a cap, and there is nothing to gain by a change.
            Ok(new) => {
                Ok(keeper.filter(|it| lasts(it, self.granted.unwrap_or(Duration::MAX / 2))).cloned().unwrap_or(new))
            }
            Err(error) => match installed {
                Some(token) if self.settings.sleep => {
                    self.stall = Some(error.to_string());
                    Ok(token)
                }
                _ => Err(error),
            },
        }
    }

    fn is_fresh(&self, token: &Token, api: &Api, accounts: &Accounts) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let is_right = |(namespace, name)| namespace == api.pod().namespace && accounts.iter().any(|it| it == name);
        token.account().is_some_and(is_right)
            && token.is_fresh(now, self.settings.token_lifetime(), self.settings.token_refresh_interval)
    }

    async fn request(&mut self, api: &Api, accounts: &Accounts, warnings: &mut Warnings) -> Result<Token, Error> {
        let wanted = self.settings.token_lifetime();
        let mut answer = request(api, &accounts.preferred, wanted).await;
        if let Some(own) = accounts.own.as_ref().filter(|_| answer.as_ref().is_err_and(is_refusal)) {
            answer = request(api, own, wanted).await.or(answer);
        }
        let own_token = &api.pod().token;
        let cause = match answer {
            Ok(token) => {
                self.granted = token.lifetime();
                self.warn_of_cap(warnings);
                return Ok(token);
            }
            Err(cause) => cause,
        };
        let may_fall_back = !accounts.explicit && (is_refusal(&cause) || own_token.lifetime().is_none());
        let error = Error::Token { account: accounts.preferred.clone(), cause };
        if !may_fall_back {
            return Err(error);
        }
        let risk = if own_token.lifetime().is_some() { ", which expires and dies with this pod" } else { "" };
        warnings.warn(format_args!(
            "{error}. The plugin gets this pod's own token{risk}; to avoid that, create that account and allow this \
             pod's to create serviceaccounts/token for it"
        ));
        Ok(own_token.clone())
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

struct Accounts {
    preferred: String,
    /// The pod's own account. Calico's manifests had no other before v3.26.
    own: Option<String>,
    /// An operator who names the account gets that one or an error.
    explicit: bool,
}

impl Accounts {
    fn choose(api: &Api, brand: Brand) -> Self {
        match variable("CALICO_CNI_SERVICE_ACCOUNT") {
            Some(preferred) => Self { preferred, own: None, explicit: true },
            None => Self {
                preferred: brand.service_account().to_owned(),
                own: api.pod().token.account().map(|(_, name)| name.to_owned()),
                explicit: false,
            },
        }
    }

    fn iter(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.preferred).chain(&self.own)
    }
}

/// Asks for a token that is bound to no object, so that it outlives this pod.
async fn request(api: &Api, account: &str, lifetime: Duration) -> Result<Token, ApiError> {
    let path = ["api", "v1", "namespaces", &api.pod().namespace, "serviceaccounts", account, "token"];
    let spec = json!({"expirationSeconds": lifetime.as_secs()});
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
    let answer: Value = api.client()?.create(&ApiPath::new(path), &request).await?.unwrap_or_default();
    let token = answer["status"]["token"].as_str().and_then(Token::parse);
    token.ok_or_else(|| ApiError::Unavailable("the API server's answer holds no token".to_owned()))
}
