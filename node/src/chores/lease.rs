//! Taking turns at the cluster's chores.
//!
//! Followers do not watch the lease, which would send each renewal to every node. They read it, the more rarely the
//! more of them there are.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};
use tortie_datastore::Error;
use tortie_datastore::model::Lease;

use super::lease_place::{Place, Version};
use super::{Chores, leader};

/// All followers together read the lease about this often.
const BETWEEN_READS: Duration = Duration::from_millis(200);

pub async fn take_turns(chores: &Chores<'_>) -> Infallible {
    let place = match &chores.agent.api {
        Some(api) => Place::Kubernetes { api, namespace: &chores.options.pod_namespace },
        None => Place::Datastore(&chores.agent.store),
    };
    let candidate = Candidate { chores, place, term: chores.options.lease };
    loop {
        let version = candidate.win().await;
        log::info!("this agent now does the cluster's chores");
        chores.tally.leading.set(1);
        let cause = tokio::select! {
            cause = candidate.hold(version) => cause,
            never = leader::run(chores) => match never {},
        };
        chores.tally.step_down();
        log::info!("this agent no longer does the cluster's chores: {cause}");
    }
}

struct Candidate<'a> {
    chores: &'a Chores<'a>,
    place: Place<'a>,
    term: Duration,
}

/// A version of the lease, and when we first saw it.
type Sighting = Option<(Version, Instant)>;

enum Attempt {
    Won(Version),
    Wait(Duration),
}

impl Candidate<'_> {
    /// An API that does not know this node may be another cluster's, in which every node would look deleted.
    fn is_eligible(&self) -> bool {
        let (agent, view) = (self.chores.agent, self.chores.agent.cluster.view());
        let is_current = view.is_synced() && view.stale_since().is_none_or(|since| since.elapsed() < self.term);
        is_current && (agent.api.is_none() || view.kubernetes_node().is_some())
    }

    async fn win(&self) -> Version {
        let (mut sighting, mut complaint) = (None, String::new());
        loop {
            if !self.is_eligible() {
                let mut changes = self.chores.agent.cluster.subscribe();
                while !self.is_eligible() {
                    changes.next().await;
                }
            }
            let pause = match self.attempt(&mut sighting).await {
                Ok(Attempt::Won(version)) => return version,
                Ok(Attempt::Wait(pause)) => pause,
                Err(error) => {
                    self.chores.tally.failures.inc();
                    if std::mem::replace(&mut complaint, error.to_string()) != complaint {
                        log::warn!("cannot take part in the cluster's chores: {complaint}");
                    }
                    self.usual_pause()
                }
            };
            sleep(pause).await;
        }
    }

    fn usual_pause(&self) -> Duration {
        let nodes = self.chores.agent.cluster.view().nodes().len();
        (self.term / 2).max(BETWEEN_READS.mul_f64(nodes as f64)).mul_f64(0.5 + fastrand::f64())
    }

    async fn attempt(&self, sighting: &mut Sighting) -> Result<Attempt, Error> {
        let (lease, version) = self.place.read().await?;
        let since = sighting.take().filter(|(seen, _)| *seen == version).map_or_else(Instant::now, |(_, since)| since);
        *sighting = Some((version.clone(), since));
        Ok(match judge(&lease, &self.chores.agent.name, since.elapsed(), Timestamp::now()) {
            Standing::Free => {
                self.renew(&version).await?.map_or_else(|| Attempt::Wait(self.usual_pause()), Attempt::Won)
            }
            Standing::Lapsing(left) => Attempt::Wait(left.min(self.usual_pause())),
            Standing::Held => Attempt::Wait(self.usual_pause()),
        })
    }

    async fn renew(&self, at: &Version) -> Result<Option<Version>, Error> {
        let lease = Lease {
            holder_identity: Some(self.chores.agent.name.clone()),
            lease_duration_seconds: u32::try_from(self.term.as_secs()).ok(),
            renew_time: Some(format!("{:.6}", Timestamp::now())),
        };
        self.place.write(&lease, at).await
    }

    /// Returns why the turn is over.
    async fn hold(&self, mut version: Version) -> &'static str {
        loop {
            let expiry = Instant::now() + self.term;
            sleep(self.term / 3).await;
            if !self.is_eligible() {
                return "it has lost sight of the datastore, or its Node is gone";
            }
            version = match timeout_at(expiry, self.keep(version)).await {
                Ok(Some(renewed)) => renewed,
                Ok(None) => return "another has taken over",
                Err(_) => return "its lease could not be renewed",
            };
        }
    }

    /// Renews the lease, unless it is another's by now. A conflict may be with our own write, whose reply was lost.
    async fn keep(&self, mut version: Version) -> Option<Version> {
        loop {
            if let Ok(Some(renewed)) = self.renew(&version).await {
                return Some(renewed);
            }
            if let Ok((lease, current)) = self.place.read().await {
                if lease.holder_identity.is_some_and(|holder| holder != self.chores.agent.name) {
                    return None;
                }
                version = current;
            }
            sleep(self.term / 12).await;
        }
    }
}

#[derive(Debug, PartialEq)]
enum Standing {
    Free,
    /// It looks abandoned, and is free if it stays as it is for this long.
    Lapsing(Duration),
    Held,
}

/// Only our own clock can free a lease. The holder's time of renewal merely tells us to look again soon.
fn judge(lease: &Lease, name: &str, unchanged_for: Duration, now: Timestamp) -> Standing {
    let term = Duration::from_secs(lease.lease_duration_seconds.unwrap_or_default().into());
    let renewed = lease.renew_time.as_ref().and_then(|time| time.parse::<Timestamp>().ok());
    if lease.holder_identity.as_deref().is_none_or(|holder| holder.is_empty() || holder == name)
        || unchanged_for >= term
    {
        Standing::Free
    } else if renewed.is_none_or(|time| now.duration_since(time).unsigned_abs() > term) {
        Standing::Lapsing(term - unchanged_for)
    } else {
        Standing::Held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anothers_lease_is_free_only_after_a_term_unchanged_whatever_its_clock_says() {
        let now: Timestamp = "2026-01-01T12:00:00Z".parse().unwrap();
        let standing = |holder: &str, renewed: &str, unchanged_for: u64| {
            let lease = Lease {
                holder_identity: Some(holder.into()),
                lease_duration_seconds: Some(60),
                renew_time: Some(format!("2026-01-01T{renewed}Z")),
            };
            judge(&lease, "us", Duration::from_secs(unchanged_for), now)
        };
        assert_eq!(standing("them", "11:59:50", 59), Standing::Held);
        assert_eq!(standing("them", "11:59:50", 60), Standing::Free);
        assert_eq!(standing("them", "09:00:00", 10), Standing::Lapsing(Duration::from_secs(50)));
        assert_eq!(standing("them", "15:00:00", 0), Standing::Lapsing(Duration::from_secs(60)));
        assert_eq!(standing("us", "11:59:50", 0), Standing::Free);
        assert_eq!(judge(&Lease::default(), "us", Duration::ZERO, now), Standing::Free);
    }
}
