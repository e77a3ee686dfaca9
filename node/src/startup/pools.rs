//! Creates the default pools, and then keeps watch for pools that overlap what they must not.

use std::convert::Infallible;
use std::time::Duration;

use ipnetwork::IpNetwork;
use tokio::time::{sleep, timeout};
use tortie_connect::{configured_pod_ranges, service_ranges};
use tortie_datastore::Error as StoreError;
use tortie_ipam::{Family, covers, create_pool};
use tortie_topology::Taken;

use crate::agent::Agent;
use crate::error::Error;
use crate::observe::Subject;
use crate::retry::RETRY_PAUSE;

const PART: &str = "pools";
const LOOK_AGAIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// Every family that is to have a pool has one in the view.
    Done,
    /// A pool has yet to reach the view.
    Created,
    /// The cluster's own config could not be read, or has yet to appear.
    Unsure,
}

pub async fn run(agent: &Agent) -> Result<Infallible, Error> {
    agent.health.starting(PART);
    let (mut changes, mut layout) = (agent.cluster.subscribe(), agent.routing.layout());
    while !agent.cluster.view().is_synced() {
        changes.next().await;
    }
    if agent.settings.routing.is_enabled() {
        let _ = layout.wait_for(Option::is_some).await;
    }
    let mut progress = loop {
        match create_defaults(agent).await {
            Ok(progress @ (Progress::Done | Progress::Unsure)) => break progress,
            Ok(Progress::Created) => drop(timeout(RETRY_PAUSE, changes.next()).await),
            Err(error @ Error::Refused(_)) => return Err(error),
            Err(error) => {
                agent.health.fail(PART, error);
                sleep(RETRY_PAUSE).await;
            }
        }
    };
    agent.routing.settle_pools();
    let mut services = Vec::new();
    loop {
        services = services_of(agent).await.unwrap_or(services);
        inspect(agent, &services);
        tokio::select! {
            () = async { while !changes.next().await.pools {} } => {}
            _ = layout.changed() => {}
            () = sleep(LOOK_AGAIN), if progress != Progress::Done => match create_defaults(agent).await {
                Err(error @ Error::Refused(_)) => return Err(error),
                outcome => progress = outcome.unwrap_or(Progress::Unsure),
            },
        }
    }
}

async fn create_defaults(agent: &Agent) -> Result<Progress, Error> {
    let existing: Vec<IpNetwork> = agent.cluster.view().pools().map(|pool| pool.cidr).collect();
    let lacks = |family: Family| !existing.iter().any(|pool| Family::of(pool.ip()) == family);
    let options = &agent.settings.pools;
    let (mut wanted, mut progress) = (options.given(), Progress::Done);
    let may_discover = |family: Family| options.may_discover(family) && lacks(family);
    if let Some(api) = agent.api.as_ref().filter(|_| may_discover(Family::V4) || may_discover(Family::V6)) {
        match configured_pod_ranges(api).await {
            Err(error) if existing.is_empty() => return Err(error.into()),
            // A cluster that has pools must not wait for Kubernetes to learn that it needs no more.
            Err(_) => progress = Progress::Unsure,
            Ok(found) if found.is_empty() && existing.is_empty() => progress = Progress::Unsure,
            Ok(found) => wanted.extend(found.into_iter().filter(|cidr| may_discover(Family::of(cidr.ip())))),
        }
    }
    let missing: Vec<IpNetwork> = wanted.iter().copied().filter(|cidr| lacks(Family::of(cidr.ip()))).collect();
    if missing.is_empty() {
        for cidr in wanted.iter().filter(|cidr| !existing.iter().any(|pool| covers(*pool, **cidr))) {
            log::warn!("no pool is created for {cidr}, since its family has one already; change the pools themselves");
        }
        return Ok(progress);
    }
    let services = services_of(agent).await?;
    if let Some((cidr, clash)) = missing.iter().find_map(|cidr| Some((cidr, clash(agent, *cidr, &services)?))) {
        let variable = if cidr.is_ipv4() { "CALICO_IPV4POOL_CIDR" } else { "CALICO_IPV6POOL_CIDR" };
        return Err(Error::Refused(format!(
            "the pool {cidr} would overlap {clash}; set {variable} to an unused range"
        )));
    }
    for cidr in missing {
        let (name, spec) = options.pool(cidr);
        if create_pool(&agent.store, name, spec).await? {
            log::info!("created the pool {name}, {cidr}");
        }
    }
    Ok(Progress::Created)
}

async fn services_of(agent: &Agent) -> Result<Vec<IpNetwork>, StoreError> {
    match (&agent.api, &agent.settings.pools.service_cidrs) {
        (Some(api), given) if given.is_empty() => service_ranges(api).await,
        (_, given) => Ok(given.clone()),
    }
}

fn clash(agent: &Agent, pool: IpNetwork, services: &[IpNetwork]) -> Option<String> {
    let layout = agent.routing.layout();
    let own: Vec<IpNetwork> = layout.borrow().iter().flat_map(|it| &it.uplinks).map(|uplink| uplink.address).collect();
    Taken { own: &own, nodes: agent.cluster.view().nodes(), services }.clash(pool)
}

/// A pool that exists may have running pods, so it is reported and not cut off.
fn inspect(agent: &Agent, services: &[IpNetwork]) {
    let view = agent.cluster.view();
    let found = view.pod_pools().find_map(|pool| Some((pool, clash(agent, pool.cidr, services)?)));
    match found {
        _ if !agent.settings.routing.is_enabled() => agent.health.pass(PART),
        Some((pool, clash)) => {
            let problem = format!(
                "pool {:?} ({}) overlaps {clash}; replace it with one in an unused range",
                pool.name, pool.cidr
            );
            if !agent.health.has(PART, &problem) {
                agent.health.fail(PART, &problem);
                agent.events.warning(Subject::Pool(pool.name.clone()), "PoolOverlaps", problem);
            }
        }
        None if view.pod_pools().next().is_none()
            && agent.settings.pools.may_discover(Family::V4)
            && agent.api.is_some() =>
        {
            agent.health.fail(PART, "there is no pool for pods; set CALICO_IPV4POOL_CIDR, or create one");
        }
        None => agent.health.pass(PART),
    }
}
