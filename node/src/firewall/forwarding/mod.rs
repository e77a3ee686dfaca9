//! The host's other firewalls. Pods are let through iptables-nft, and whatever else blocks them is reported.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;
use tortie_nftables::foreign::{Forward, IPTABLES_CHAIN, IPTABLES_TABLE, Ruleset, legacy_forward};
use tortie_nftables::{Family, Field, Rule};
use tortie_topology::forwarding::{advice, is_iptables, judge};

use super::REPAIR_PAUSE;
use super::rules::pod_links;
use crate::agent::Agent;
use crate::error::Error;
use crate::observe::Subject;
use crate::retry::time_to_retry;
use crate::routing::Layout;

const PART: &str = "iptables";
/// Legacy iptables sends no word of changes.
const LEGACY_POLL: Duration = Duration::from_secs(30);
/// Lets a reload end, and our own rules go in, before anything is reported.
const SETTLING: Duration = Duration::from_secs(1);

pub async fn keep_open(agent: &Agent) -> Result<Infallible, Error> {
    let ruleset = Ruleset::open()?;
    let (mut monitor, mut has_failed) =
        (ruleset.monitor(|family, table| family.is_some() && table == IPTABLES_TABLE)?, false);
    loop {
        let outcome = Family::BOTH.map(|family| open(&ruleset, family)).into_iter().collect::<Result<(), _>>();
        // A single failure is a race with someone else's change.
        if outcome.is_ok() || has_failed {
            agent.health.report(PART, &outcome);
        }
        has_failed = outcome.is_err();
        sleep(REPAIR_PAUSE).await;
        tokio::select! {
            () = monitor.tampered() => {}
            () = time_to_retry(has_failed) => {}
        }
    }
}

fn open(ruleset: &Ruleset, family: Family) -> Result<(), Error> {
    let Some(edit) = ruleset.iptables_forward(family)?.as_ref().and_then(judge::edit) else { return Ok(()) };
    let accept = |side| Rule::new().is(side, pod_links()).tally().accept().comment(judge::TAG);
    let rules =
        if edit.add_before.is_some() { vec![accept(Field::InputName), accept(Field::OutputName)] } else { vec![] };
    ruleset.edit_iptables_forward(family, &edit.delete, &rules, edit.add_before.flatten())?;
    let done = if rules.is_empty() { "took our rules out of" } else { "let pods through" };
    log::info!("{done} the FORWARD chain of {}", if family == Family::V4 { "iptables" } else { "ip6tables" });
    Ok(())
}

pub fn uninstall() -> Result<(), Error> {
    let ruleset = Ruleset::open()?;
    Family::BOTH.into_iter().try_for_each(|family| {
        let forward = ruleset.iptables_forward(family)?.unwrap_or_default();
        let ours = forward.rules_of(IPTABLES_CHAIN).iter().filter(|rule| rule.comment == judge::TAG);
        Ok(ruleset.edit_iptables_forward(family, &Vec::from_iter(ours.map(|rule| rule.handle)), &[], None)?)
    })
}

/// Listing all chains is slow beside a busy kube-proxy, so changes to its tables, to iptables' and to ours cause none.
fn may_hold_news(family: Option<Family>, table: &str) -> bool {
    let is_iptables = family.is_some() && ["filter", "nat", "mangle", "raw"].contains(&table);
    !is_iptables && table != "kube-proxy" && !table.starts_with("tortie")
}

pub async fn report_obstacles(agent: &Agent) -> Result<Infallible, Error> {
    let ruleset = Ruleset::open()?;
    let (mut monitor, mut layouts) = (ruleset.monitor(may_hold_news)?, agent.routing.layout());
    let (mut native, mut reported) = (None, BTreeSet::new());
    loop {
        sleep(SETTLING).await;
        let layout = layouts.borrow_and_update().clone();
        match layout.map(|layout| obstacles(&ruleset, &mut native, &layout)) {
            Some(Ok(found)) => reported = report(agent, &reported, found),
            Some(Err(error)) => log::warn!("{error}"),
            None => {}
        }
        tokio::select! {
            () = monitor.tampered() => native = None,
            _ = layouts.changed() => {}
            () = sleep(LEGACY_POLL) => native = native.take_if(|_| reported.is_empty()),
        }
    }
}

/// `native` caches the chains that are not iptables'.
fn obstacles(ruleset: &Ruleset, native: &mut Option<Vec<Forward>>, layout: &Layout) -> Result<BTreeSet<String>, Error> {
    if native.is_none() {
        *native = Some(ruleset.forwards()?.into_iter().filter(|forward| !is_iptables(forward)).collect());
    }
    let mut found: BTreeSet<_> =
        native.iter().flatten().filter_map(|forward| advice::about(forward, false, layout)).collect();
    for family in Family::BOTH {
        let unmendable = ruleset.iptables_forward(family)?.filter(|forward| judge::edit(forward).is_none());
        found.extend(unmendable.and_then(|forward| advice::about(&forward, false, layout)));
        found.extend(legacy_forward(family)?.and_then(|forward| advice::about(&forward, true, layout)));
    }
    Ok(found)
}

/// Readiness is not touched: the judgement goes by the look of the rules, and an unready agent would stall a rollout.
fn report(agent: &Agent, before: &BTreeSet<String>, found: BTreeSet<String>) -> BTreeSet<String> {
    for obstacle in found.difference(before) {
        agent.events.warning(Subject::ThisNode, "PodTrafficBlocked", obstacle.clone());
    }
    if found.is_empty() && !before.is_empty() {
        log::info!("no other firewall blocks pods any more");
    }
    agent.firewall.meters.obstacles.set(found.len() as i64);
    found
}
