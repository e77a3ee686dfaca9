//! Pools that are full, or in the way of something.

use ipnetwork::IpNetwork;
use tortie_datastore::kubernetes::Api;
use tortie_datastore::model::PoolSpec;
use tortie_ipam::{Pool, overlap};
use tortie_topology::{Taken, Usage};

use super::report::{Check, Fault, Report};
use super::survey::Survey;

const REPLACE: &str = "create a pool in an unused range, run `tortiectl pool disable` on this one, restart its pods, and \
                       delete it";

pub fn examine(report: &mut Report, survey: &Survey, services: Result<Vec<IpNetwork>, String>) {
    report.record(Check::PoolSpace, Ok(full(survey)));
    report.record(Check::PoolOverlap, Ok(overlapping(survey, services.as_deref().unwrap_or_default())));
    report.record(Check::PoolOverlap, services.map(|_| Vec::new()));
}

/// Without Kubernetes there are none.
pub async fn service_ranges(api: Option<&Api>, given: &[IpNetwork]) -> Result<Vec<IpNetwork>, String> {
    let Some(api) = api.filter(|_| given.is_empty()) else { return Ok(given.to_vec()) };
    let found = tortie_connect::service_ranges(api).await.map_err(|error| error.to_string())?;
    let unknown = "the Services' ranges cannot be read, so the pools were not compared with them; pass --service-cidrs";
    if found.is_empty() { Err(unknown.to_owned()) } else { Ok(found) }
}

/// A full pool is no fault while another with room serves the same pods.
fn full(survey: &Survey) -> Vec<Fault> {
    let blocks = || survey.blocks.iter().map(|(cidr, block)| (*cidr, block.in_use));
    let usage = |pool: &Pool| Usage::of(&pool.name, pool.cidr, pool.block_size, blocks());
    let open = survey.pools.iter().filter(|(pool, _)| pool.refusal().is_none());
    let (full, roomy): (Vec<_>, Vec<_>) = open.partition(|(pool, _)| usage(pool).is_nearly_full());
    let is_relieved = |pool: &Pool, spec| roomy.iter().any(|it| it.0.family() == pool.family() && serves(&it.1, spec));
    let fix = "grow it with `tortiectl pool resize`, add another with `tortiectl pool create`, or free leaked addresses \
               with `tortiectl ipam check --fix`";
    let fault = |pool: &Pool| Fault { fix: fix.to_owned(), ..Fault::told(usage(pool).warning(), fix) };
    full.iter().filter(|(pool, spec)| !is_relieved(pool, spec)).map(|(pool, _)| fault(pool)).collect()
}

/// Whether every pod that gets its address from `full` could get it from `other`.
fn serves(other: &PoolSpec, full: &PoolSpec) -> bool {
    let is_manual = |spec: &PoolSpec| spec.assignment_mode.as_ref().is_some_and(|it| it.eq_ignore_ascii_case("manual"));
    let covers = |other: &Option<String>, full: &Option<String>| {
        other == full || matches!(other.as_deref().unwrap_or_default().trim(), "" | "all()")
    };
    !is_manual(other)
        && !is_manual(full)
        && covers(&other.node_selector, &full.node_selector)
        && covers(&other.namespace_selector, &full.namespace_selector)
}

fn overlapping(survey: &Survey, services: &[IpNetwork]) -> Vec<Fault> {
    let named = |pool: &Pool| format!("pool {:?} ({})", pool.name, pool.cidr);
    let taken = Taken { own: &[], nodes: &survey.nodes, services };
    let mut faults = Vec::new();
    for (index, pool) in survey.pools().enumerate() {
        let rivals = survey.pools().take(index).filter(|other| overlap(pool.cidr, other.cidr));
        let rivals = rivals.filter(|other| pool.refusal().or(other.refusal()).is_none()).map(named);
        let clashes = taken.clash(pool.cidr).into_iter().chain(rivals);
        faults.extend(clashes.map(|clash| Fault::new(format!("{} overlaps {clash}", named(pool)), REPLACE)));
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_relieves_another_only_if_it_selects_all_of_its_pods() {
        let spec = |nodes: &str, mode: &str| PoolSpec {
            node_selector: Some(nodes.into()),
            assignment_mode: Some(mode.into()),
            ..PoolSpec::default()
        };
        let (any, zone, manual) = (spec("all()", ""), spec("zone == 'a'", ""), spec("", "Manual"));
        let pairs = [(&any, &zone), (&zone, &zone), (&zone, &any), (&manual, &any), (&any, &manual)];
        assert_eq!(pairs.map(|(other, full)| serves(other, full)), [true, true, false, false, false]);
    }
}
