//! How a command ends.

use std::io;
use std::process::ExitCode;

use tortie_attachments::socket::SocketError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a command found, having done its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Yes,
    No,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An argument or a file is wrong, or names what the cluster does not have.
    #[error("{0}")]
    Input(String),
    /// The change would not be safe, or was not agreed to.
    #[error("{0}")]
    Refused(String),
    /// There is no way to the cluster.
    #[error("{0}")]
    Access(String),
    #[error(transparent)]
    Cluster(#[from] tortie_datastore::Error),
    #[error(transparent)]
    Ipam(#[from] tortie_ipam::Error),
    #[error(transparent)]
    Node(#[from] tortie_bookkeeping::Error),
    #[error("{0}; run this on the node as root, or in its agent: kubectl exec -n kube-system POD -- tortiectl ...")]
    NoAgent(SocketError),
    #[error(transparent)]
    Agent(SocketError),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error("cannot start: {0}")]
    Start(io::Error),
}

impl From<SocketError> for Error {
    fn from(error: SocketError) -> Self {
        if matches!(error, SocketError::Absent { .. }) { Self::NoAgent(error) } else { Self::Agent(error) }
    }
}

pub fn exit_code(outcome: &Result<Answer>) -> ExitCode {
    ExitCode::from(match outcome {
        Ok(Answer::Yes) => 0,
        Ok(Answer::No) | Err(Error::Refused(_)) => 1,
        // clap's own code for a wrong command line.
        Err(Error::Input(_)) => 2,
        Err(
            Error::Access(_)
            | Error::Cluster(_)
            | Error::Ipam(_)
            | Error::Node(_)
            | Error::NoAgent(_)
            | Error::Agent(_)
            | Error::Output(_)
            | Error::Start(_),
        ) => 3,
    })
}
