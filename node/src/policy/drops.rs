//! Turns the packets that the kernel logs into reports, and refreshes the drop counters after them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use nix::net::if_::if_indextoname;
use tokio::time::{Instant, sleep, sleep_until};
use tortie_nftables::{Error, Logged, PacketLog};
use tortie_policy::{Direction, DropReason, DropReport, Guard, Id, Party, Planner, Protocol};

use super::{Mode, table};
use crate::agent::Agent;

/// Longer than the rate limits take to let another packet through, so that no drop is left uncounted.
const COUNT_AFTER: Duration = Duration::from_millis(500);
/// Lines that audit mode writes in that time.
const AUDIT_LINES: u32 = 10;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub async fn run(agent: &Agent) -> Infallible {
    let mut complaint = String::new();
    loop {
        let Err(error) = listen(agent).await;
        if std::mem::replace(&mut complaint, error.to_string()) != complaint {
            log::warn!("drops are counted but cannot be followed: {error}");
        }
        sleep(PAUSE_AFTER_FAILURE).await;
        agent.policy.with_enforcer(|enforcer| agent.policy.metrics.show_drops(enforcer));
    }
}

async fn listen(agent: &Agent) -> Result<Infallible, Error> {
    let (policy, mut log) = (&agent.policy, PacketLog::bind(table::LOG_GROUP)?);
    let audit = policy.mode == Mode::Audit;
    loop {
        let mut next = Some(log.next().await?);
        let (count_at, mut lines_left) = (Instant::now() + COUNT_AFTER, if audit { AUDIT_LINES } else { 0 });
        while let Some(logged) = next {
            if (lines_left > 0 || policy.drops.receiver_count() > 0)
                && let Some(report) = policy.with_enforcer(|it| report(&it.planner, &logged, audit)).flatten()
            {
                if let Some(left) = lines_left.checked_sub(1) {
                    lines_left = left;
                    log::info!("audit: {report}");
                }
                let _ = policy.drops.send(report);
            }
            next = tokio::select! {
                biased;
                () = sleep_until(count_at) => None,
                logged = log.next() => Some(logged?),
            };
        }
        policy.with_enforcer(|enforcer| policy.metrics.show_drops(enforcer));
    }
}

fn report(planner: &Planner, logged: &Logged, audit: bool) -> Option<DropReport> {
    let reasons = [DropReason::Policy, DropReason::Spoofed, DropReason::Unknown];
    let mut kinds = reasons.into_iter().flat_map(|reason| Direction::BOTH.map(|direction| (reason, direction)));
    let (reason, direction) =
        kinds.find(|(reason, direction)| table::log_prefix(*reason, *direction) == logged.prefix)?;
    let index = if direction == Direction::Ingress { logged.output } else { logged.input }?;
    let name = if_indextoname(index).ok()?.into_string().ok()?;
    let link = planner.layout().links.get(&name);
    let protocol = Protocol::from(logged.tuple.protocol.0);
    let party = |end: SocketAddr, is_behind_link: bool| {
        let pod = if is_behind_link {
            link.and_then(|link| link.pod.as_ref())
        } else {
            planner.pod_at(end.ip()).map(|pod| &pod.id)
        };
        let port = Some(end.port()).filter(|_| !matches!(protocol, Protocol::Other(_)));
        Party { address: end.ip(), port, pod: pod.map(Id::to_string) }
    };
    let policies = match link.map(|link| link.guard(direction)) {
        Some(Guard::Policies(policies)) if reason == DropReason::Policy => policies.iter().map(Id::to_string).collect(),
        _ => Vec::new(),
    };
    Some(DropReport {
        time_ms: jiff::Timestamp::now().as_millisecond(),
        source: party(logged.tuple.source, direction == Direction::Egress),
        destination: party(logged.tuple.destination, direction == Direction::Ingress),
        link: name,
        direction,
        reason,
        audit,
        protocol,
        policies,
    })
}
