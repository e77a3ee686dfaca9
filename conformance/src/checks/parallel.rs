//! Calls for different containers at the same moment.

use std::sync::Barrier;
use std::thread;

use super::add::all_different;
use super::del::interface_is_gone;
use super::{Check, must};
use crate::lab::{Attached, Lab, link_of};
use crate::protocol::Pod;
use crate::verdict::{Step, Stop, Verdict};

const SECTION: &str = "3 Lifecycle";

pub const CHECKS: &[Check] = &[
    must("parallel.add", SECTION, "ADDs at once all succeed, with different addresses", add),
    must("parallel.del", SECTION, "DELs at once all succeed", del),
    must("parallel.mixed", SECTION, "ADDs succeed among DELs, with different addresses", mixed),
];

enum Job {
    Add(Pod),
    Del(Attached),
}

fn add(lab: &Lab) -> Verdict {
    race(lab, lab.setup.parallel, 0)
}

fn del(lab: &Lab) -> Verdict {
    race(lab, 0, lab.setup.parallel)
}

fn mixed(lab: &Lab) -> Verdict {
    let half = lab.setup.parallel / 2;
    race(lab, half, half)
}

fn race(lab: &Lab, adds: usize, dels: usize) -> Verdict {
    let jobs = (0..dels).map(|_| lab.attached().map(Job::Del)).chain((0..adds).map(|_| lab.pod().map(Job::Add)));
    let jobs: Vec<Job> = jobs.collect::<Verdict<_>>()?;
    let start = Barrier::new(jobs.len());
    let added: Vec<Option<Attached>> = thread::scope(|scope| {
        let workers: Vec<_> = jobs.into_iter().map(|job| scope.spawn(|| work(lab, job, &start))).collect();
        let outcomes = workers.into_iter().map(|worker| worker.join());
        outcomes.map(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect::<Verdict<_>>()
    })
    .when(&format!("among {adds} ADDs and {dels} DELs"))?;

    let added: Vec<&Attached> = added.iter().flatten().collect();
    added.iter().try_for_each(|attached| link_of(&attached.pod).map(drop))?;
    match all_different(&added) {
        // A network without addresses has still shown that it can take the calls.
        Err(Stop::NotApplicable(_)) => Ok(()),
        other => other,
    }
}

fn work(lab: &Lab, job: Job, start: &Barrier) -> Verdict<Option<Attached>> {
    start.wait();
    match job {
        Job::Add(pod) => lab.attach(pod).map(Some),
        Job::Del(attached) => lab.del(&attached).and_then(|()| interface_is_gone(&attached.pod)).map(|()| None),
    }
}
