//! Many requests without a TLS handshake for each.

use std::time::Duration;

use serde_json::Value;
use tokio::runtime::Runtime;

use super::{ApiServer, User};
use crate::Host;

/// A connection with every right. Threads that use it at once get one each.
pub struct Session {
    client: kube::Client,
    runtime: Runtime,
    host: Host,
}

impl ApiServer {
    pub fn session(&self) -> Session {
        let mut config = kube::Config::new(self.url().parse().unwrap());
        config.accept_invalid_certs = true;
        config.read_timeout = Some(Duration::from_secs(90));
        config.auth_info.token = Some(User::Admin.token().into());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(async { kube::Client::try_from(config) }).unwrap();
        Session { client, runtime, host: self.host.clone() }
    }
}

impl Session {
    /// A request that must succeed, as [`ApiServer::must`] makes it.
    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: &Value) -> Value {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", if method == "PATCH" { "application/merge-patch+json" } else { "application/json" })
            .body(if body.is_null() { Vec::new() } else { body.to_string().into_bytes() })
            .unwrap();
        let reply = self.host.enter(|| self.runtime.block_on(self.client.request(request)));
        reply.unwrap_or_else(|error| panic!("{method} {path} {body}: {error}"))
    }
}
