//! Whether the agent is there, and what it says of itself.

use std::io::ErrorKind;
use std::time::Duration;

use tokio::time::timeout;
use tortie::Setup;
use tortie_attachments::socket::{Connection, Description, Request, SocketError};

use super::files::Files;
use crate::doctor::report::{Check, Fault, Report};

const READ_LOG: &str = "read the log of the agent's container on this node";

pub struct Agent {
    state: State,
    /// It keeps this node's routes and tunnels, or did while it ran.
    pub routes: bool,
    pub routes_pod_cidrs: bool,
    /// What it calls this node, or last did.
    pub name: Option<String>,
}

enum State {
    Unwanted,
    Running(Description),
    Faulty(Fault),
    Unknown(String),
}

impl Agent {
    pub async fn ask(files: &Files, setup: &Setup, patience: Duration) -> Self {
        let left = |name: &str| files.first_text(&[setup.state_dir.join(name)]).map(|(_, text)| text);
        let (name, routes) = (left("nodename"), left("mtu").is_some());
        let state = match timeout(patience, describe(files, setup)).await {
            Ok(Ok(description)) => {
                let Description { node, routes, routes_pod_cidrs, .. } = description.clone();
                return Self { state: State::Running(description), routes, routes_pod_cidrs, name: Some(node) };
            }
            Ok(Err(SocketError::Absent { source, .. })) if source.kind() == ErrorKind::PermissionDenied => {
                State::Unknown("its socket is for root alone; run this as root".to_owned())
            }
            Ok(Err(SocketError::Absent { source, .. }))
                if source.kind() == ErrorKind::NotFound && !setup.expects_agent =>
            {
                State::Unwanted
            }
            Ok(Err(SocketError::Absent { .. })) => State::Faulty(Fault::new(
                format!(
                    "tortie-node is not listening in {}, so nothing follows the cluster here",
                    setup.state_dir.display()
                ),
                format!("start it; if it keeps ending, {READ_LOG}"),
            )),
            Ok(Err(error)) => State::Unknown(format!("{error}; use the tortiectl of the agent's release")),
            Err(_) => State::Faulty(Fault::new(format!("tortie-node gave no answer in {patience:?}"), "restart it")),
        };
        let is_wanted = !matches!(state, State::Unwanted);
        Self {
            state,
            routes: routes && is_wanted,
            routes_pod_cidrs: setup.uses_pod_cidr,
            name: name.filter(|_| is_wanted),
        }
    }

    pub fn description(&self) -> Option<&Description> {
        if let State::Running(description) = &self.state { Some(description) } else { None }
    }

    pub fn examine(&self, report: &mut Report) {
        let complaint = |problem| Fault::told(format!("the agent is not ready: {problem}"), READ_LOG);
        match &self.state {
            State::Unwanted => {}
            State::Running(agent) => report.record(Check::Agent, Ok(agent.problems.iter().map(complaint).collect())),
            State::Faulty(fault) => report.record(Check::Agent, Ok(vec![fault.clone()])),
            State::Unknown(reason) => report.record(Check::Agent, Err(reason.clone())),
        }
    }
}

async fn describe(files: &Files, setup: &Setup) -> Result<Description, SocketError> {
    let mut connection = Connection::open(&files.locate(&setup.state_dir)).await?;
    connection.ask(&Request::Describe).await?;
    connection.receive().await?.ok_or(SocketError::Closed)
}
