use serde::{Deserialize, Serialize};

use super::SocketError;
use crate::Attachment;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Request {
    /// An ADD has wired this attachment. The reply comes once its policy and hostPorts are in force.
    Admit(Attachment),
    /// This attachment's link and record are gone.
    Forget(Attachment),
    /// Succeeds if the agent knows this attachment as live.
    Check(Attachment),
    /// Succeeds if the agent is serving.
    Status,
    /// After the reply comes a line for each packet that policy drops, until either side hangs up.
    Drops,
    /// After the reply comes a [`Description`].
    Describe,
}

/// What an agent takes itself to be, and how it fares.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub node: String,
    /// It keeps the routes and tunnels.
    pub routes: bool,
    pub routes_pod_cidrs: bool,
    /// How many of Calico's own policies it has seen. Absent until it has listed them, and where it does not look.
    pub calico_policies: Option<usize>,
    /// The lines of `/readyz`.
    pub problems: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reply {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    body: &'a T,
}

pub(super) fn encode(body: &impl Serialize) -> Result<Vec<u8>, SocketError> {
    let mut line = serde_json::to_vec(&Versioned { version: VERSION, body })?;
    line.push(b'\n');
    Ok(line)
}

pub(super) fn decode<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T, SocketError> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    match serde_json::from_slice::<Header>(line)?.version {
        VERSION => Ok(serde_json::from_slice(line)?),
        other => Err(SocketError::Version(other)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_byte_for_byte() {
        let line = b"{\"version\":1,\"kind\":\"admit\",\"network\":\"pods\",\"container_id\":\"c0ffee\",\"interface\":\"eth0\"}\n";
        let request: Request = decode(line).unwrap();
        assert!(matches!(&request, Request::Admit(attachment) if attachment.container_id == "c0ffee"));
        assert_eq!(encode(&request).unwrap(), line);
        assert!(matches!(decode::<Request>(br#"{"version":2,"kind":"status"}"#), Err(SocketError::Version(2))));
    }
}
