//! Requests and replies as plain values.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{Method, StatusCode};
use kube::client::Body;
use serde::Deserialize;

use super::{ApiPath, Patched};
use crate::{Error, text};

const JSON: &str = "application/json";

pub struct Request {
    pub method: Method,
    pub path: ApiPath,
    accept: &'static str,
    format: &'static str,
    body: Bytes,
}

impl Request {
    pub fn get(path: ApiPath) -> Self {
        Self::with_body(Method::GET, path, Vec::new())
    }

    pub fn get_protobuf(path: ApiPath) -> Self {
        Self { accept: "application/vnd.kubernetes.protobuf", ..Self::get(path) }
    }

    pub fn get_metadata(path: ApiPath) -> Self {
        Self {
            accept: "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
            ..Self::get(path)
        }
    }

    pub fn list_metadata(path: ApiPath) -> Self {
        let accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        Self { accept, ..Self::get(path) }
    }

    /// For custom resources, a table costs the server a quarter of what their metadata does.
    pub fn list_names(path: ApiPath) -> Self {
        let accept = "application/json;as=Table;g=meta.k8s.io;v=v1,application/json";
        Self { accept, ..Self::get(path.with_query("includeObject", "None")) }
    }

    pub fn with_body(method: Method, path: ApiPath, body: impl Into<Bytes>) -> Self {
        let format = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        Self { method, path, accept: JSON, format, body: body.into() }
    }

    pub fn strategic_patch(path: ApiPath, body: impl Into<Bytes>) -> Self {
        Self { format: "application/strategic-merge-patch+json", ..Self::with_body(Method::PATCH, path, body) }
    }

    pub fn to_http(&self) -> Result<http::Request<Body>, Error> {
        let mut request = http::Request::builder()
            .method(self.method.clone())
            .uri(self.path.to_string())
            .header(USER_AGENT, concat!("tortie/", env!("CARGO_PKG_VERSION")))
            .header(ACCEPT, self.accept);
        let mut body = Body::empty();
        if !self.body.is_empty() {
            request = request.header(CONTENT_TYPE, self.format);
            body = self.body.clone().into();
        }
        request
            .body(body)
            .map_err(|error| Error::Rejected(format!("cannot {}: {error}; shorten the name", self.describe())))
    }

    pub fn describe(&self) -> String {
        format!("{} {}", self.method, text::one_line(self.path.without_query()))
    }
}

pub struct Reply {
    pub code: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
    /// The request that this answers, for messages.
    pub request: String,
}

/// The body of a refusal.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub message: String,
    pub metadata: ListMetadata,
    pub details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMetadata {
    r#continue: String,
    pub resource_version: String,
}

impl ListMetadata {
    /// The token that asks for the next page, unless this is the last.
    pub fn next_page(&self) -> Option<String> {
        (!self.r#continue.is_empty()).then(|| self.r#continue.clone())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Details {
    pub name: String,
    pub causes: Vec<Cause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub field: String,
}

impl Reply {
    /// What the server would say of a name that no object can have.
    pub fn impossible_name(request: &Request) -> Self {
        let code = if request.method == Method::POST { StatusCode::BAD_REQUEST } else { StatusCode::NOT_FOUND };
        let body = br#"{"message":"no object can have such a name","details":{"name":"?"}}"#.to_vec();
        Self { code, retry_after: None, body, request: request.describe() }
    }

    pub fn status(&self) -> Status {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| Status {
            message: String::from_utf8_lossy(&self.body).into_owned(),
            ..Status::default()
        })
    }

    pub fn is_worth_retrying(&self) -> bool {
        self.code == StatusCode::TOO_MANY_REQUESTS || self.code.is_server_error()
    }

    /// A 404 names the object if only that is missing, and does not if the server lacks the whole resource.
    pub fn is_not_served(&self) -> bool {
        self.code == StatusCode::NOT_FOUND && self.status().details.name.is_empty()
    }

    pub fn summary(&self) -> String {
        format!("{}: {}", self.code, text::one_line(&self.status().message))
    }

    /// The body of a success, or the error for anything else.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        if !self.code.is_success() {
            return Err(self.refusal());
        }
        serde_json::from_slice(&self.body).map_err(|error| {
            // Only the position: serde quotes the value that it dislikes, and a reply can hold a token.
            Error::Rejected(format!(
                "the reply to {} is not the JSON expected (line {}, column {}); check that the address is a Kubernetes \
                 API server's",
                self.request,
                error.line(),
                error.column()
            ))
        })
    }

    /// What became of a patch.
    pub fn patched(&self) -> Result<Patched, Error> {
        match self.code {
            code if code.is_success() => Ok(Patched::Applied),
            StatusCode::NOT_FOUND => Ok(Patched::Gone),
            StatusCode::CONFLICT => Ok(Patched::Conflict),
            // The server takes another object's uid for an attempt to change this one's.
            StatusCode::UNPROCESSABLE_ENTITY
                if self.status().details.causes.iter().any(|cause| cause.field == "metadata.uid") =>
            {
                Ok(Patched::Conflict)
            }
            _ => Err(self.refusal()),
        }
    }

    pub fn refusal(&self) -> Error {
        let refused = format!("the Kubernetes API refused {} ({})", self.request, self.summary());
        match self.code {
            StatusCode::UNAUTHORIZED => {
                Error::Denied(format!("{refused}; renew the token or client certificate in the kubeconfig"))
            }
            StatusCode::FORBIDDEN => Error::Denied(format!("{refused}; grant that right in the user's ClusterRole")),
            _ => Error::Rejected(refused),
        }
    }
}
