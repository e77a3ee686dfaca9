//! What an error from one endpoint means for the call.

use tonic::{Code, Status};

use crate::Error;
use crate::text;
use crate::tls::TlsFault;

#[derive(Clone, Debug)]
pub enum Fault {
    /// Another endpoint, or this one later, may do better.
    Passing(String),
    /// Another endpoint may do better, but this one will not.
    Tls(TlsFault, String),
    /// The cluster has answered, and every member would say the same.
    Final(Error),
}

impl Fault {
    pub fn of(url: &str, error: &etcd_client::Error) -> Self {
        match error {
            etcd_client::Error::GRpcStatus(status) if std::error::Error::source(status).is_none() => {
                Self::of_reply(url, status)
            }
            etcd_client::Error::GRpcStatus(status) => Self::of_connection(text::root_cause(status)),
            etcd_client::Error::TransportError(error) => Self::of_connection(text::root_cause(error)),
            other => Self::of_connection(text::root_cause(other)),
        }
    }

    pub fn into_error(self, url: &str) -> Error {
        match self {
            Self::Passing(cause) | Self::Tls(_, cause) => {
                Error::Unavailable(format!("lost etcd at {url} ({cause}); check that it is running and has a quorum"))
            }
            Self::Final(error) => error,
        }
    }

    fn of_connection(cause: String) -> Self {
        match TlsFault::recognise(&cause) {
            Some(fault) => Self::Tls(fault, cause),
            None => Self::Passing(cause),
        }
    }

    fn of_reply(url: &str, status: &Status) -> Self {
        let said = text::one_line(status.message());
        let denied = |fix: &str| Self::Final(Error::Denied(format!("etcd at {url} said {said:?}; {fix}")));
        let rejected = |fix: &str| Self::Final(Error::Rejected(format!("etcd at {url} said {said:?}; {fix}")));
        match status.code() {
            Code::PermissionDenied => denied("grant the user readwrite on the prefix /calico/"),
            Code::Unauthenticated => denied("check etcd_username and etcd_password"),
            _ if said.contains("authentication failed") => denied("check etcd_username and etcd_password"),
            _ if said.contains("user name is empty") => {
                denied("set etcd_username and etcd_password, or a client certificate")
            }
            _ if said.contains("database space exceeded") => {
                rejected("compact and defragment it, then disarm the alarm")
            }
            _ if said.contains("too many requests") || said.contains("auth store is old") => Self::Passing(said),
            _ if said.contains("required revision") => rejected("read again from the start"),
            Code::InvalidArgument | Code::OutOfRange | Code::ResourceExhausted => {
                rejected("check its limits on the size of a request")
            }
            _ => Self::of_connection(said),
        }
    }
}
