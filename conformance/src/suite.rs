//! A run: learn what the plugins claim, see that they work at all, then give each check a host of its own.

use std::time::Instant;

use crate::checks::{self, Check};
use crate::interrupt::Interrupt;
use crate::lab::{Lab, Setup};
use crate::protocol::Version;
use crate::report::{Finding, Report};
use crate::sandbox::Sandbox;
use crate::verdict::{Stop, Verdict};

pub fn run(
    sandbox: &Sandbox,
    mut setup: Setup,
    selected: &[&'static Check],
    interrupt: &Interrupt,
) -> anyhow::Result<Report> {
    // Plugins that cannot say what they support are held to the configuration's version.
    if let Ok(claimed) = in_lab(sandbox, &setup, claimed_by_all)? {
        let Some(newest) = claimed.last() else {
            anyhow::bail!("the plugins have no version from {} to {} in common", Version::ALL[0], Version::LATEST);
        };
        setup.runtime.version = *newest;
        setup.claimed = claimed;
    }
    let first_add = in_lab(sandbox, &setup, |lab| lab.attach(lab.pod()?).map(drop))?;

    let mut findings = Vec::new();
    for check in selected {
        let started = Instant::now();
        let verdict = if interrupt.happened() {
            Err(Stop::Blocked("the run was interrupted".to_owned()))
        } else if setup.runtime.version < check.since {
            Err(Stop::NotApplicable(format!("version {} is not claimed", check.since)))
        } else if first_add.is_err() && check.needs_working_add() {
            // Otherwise a plugin that refuses everything would pass each check that expects a refusal.
            Err(Stop::Blocked("a plain ADD fails".to_owned()))
        } else {
            in_lab(sandbox, &setup, check.run)?
        };
        findings.push(Finding { check, verdict, time: started.elapsed() });
    }
    Ok(Report {
        network: setup.runtime.network.name.clone(),
        plugins: setup.runtime.network.plugins().map(|plugin| plugin.binary.clone()).collect(),
        version: setup.runtime.version,
        note: first_add.err().map(|stop| advice(&stop, sandbox, &setup)),
        claimed: setup.claimed,
        findings,
    })
}

fn in_lab<T: Send>(sandbox: &Sandbox, setup: &Setup, work: fn(&Lab) -> Verdict<T>) -> anyhow::Result<Verdict<T>> {
    sandbox.run(|host| {
        let verdict = work(&Lab::new(setup, host));
        setup.runtime.settle();
        verdict
    })
}

/// The IPAM delegates count too, where they are binaries that answer.
fn claimed_by_all(lab: &Lab) -> Verdict<Vec<Version>> {
    let mut common = Version::ALL.to_vec();
    for plugin in lab.runtime.network.plugins() {
        let own = checks::claimed_by(lab.runtime, plugin)?;
        let delegates = plugin.ipam().and_then(|ipam| checks::claimed_by(lab.runtime, &ipam).ok());
        common.retain(|version| own.contains(version) && delegates.as_ref().is_none_or(|all| all.contains(version)));
    }
    Ok(common)
}

fn advice(stop: &Stop, sandbox: &Sandbox, setup: &Setup) -> String {
    let (Stop::Fail(reason) | Stop::Blocked(reason) | Stop::NotApplicable(reason)) = stop;
    let names_server = |text: &&str| text.contains("://") || text.contains("kubeconfig");
    let hint = if sandbox.is_cut_off() && setup.runtime.network.strings().iter().any(names_server) {
        "The plugin's host has no way out: name its datastore's address with --forward."
    } else {
        "If the plugin needs a server, a file or a Kubernetes pod, see --forward, --share and --pods."
    };
    format!("A plain ADD fails, which blocks most checks: {reason}. {hint}")
}
