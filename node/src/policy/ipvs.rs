//! kube-proxy's IPVS mode sends a Service's packets on as the node's own, and a node always reaches its pods.

use std::convert::Infallible;
use std::time::Duration;

use nix::net::if_::if_nametoindex;
use tokio::time::sleep;

use super::Mode;
use crate::agent::Agent;
use crate::error::Error;

const LINK: &str = "kube-ipvs0";
const PERIOD: Duration = Duration::from_secs(5);

pub fn check() -> Result<(), Error> {
    if if_nametoindex(LINK).is_err() {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "kube-proxy is in IPVS mode (link {LINK} exists), in which traffic to a Service would bypass NetworkPolicy; \
         switch kube-proxy to nftables or iptables mode and delete the link, or set TORTIE_POLICY=off"
    )))
}

/// kube-proxy may start after us.
pub async fn run(agent: &Agent) -> Infallible {
    if agent.policy.mode != Mode::Enforce {
        return std::future::pending().await;
    }
    loop {
        sleep(PERIOD).await;
        agent.health.report("policy and kube-proxy", &check());
    }
}
