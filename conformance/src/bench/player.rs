//! One contender on its host: a thread that stays there, and makes the calls that it is asked for.

use std::sync::Barrier;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};

use super::args::Contender;
use crate::lab::{Lab, random_hex};
use crate::protocol::{AddResult, Cost, Pod, Runtime, Verb};
use crate::sandbox::{self, Host, Sandbox};
use crate::verdict::{Stop, Verdict};

type Job = Box<dyn FnOnce(&mut Stage) + Send>;

pub struct Player<'a> {
    pub contender: &'a Contender,
    jobs: Sender<Job>,
}

/// The namespaces are made beforehand, so that no timed call competes with that work.
pub struct Stage {
    runtime: Runtime,
    slots: Vec<Slot>,
}

struct Slot {
    pod: Pod,
    result: Option<AddResult>,
}

impl<'a> Player<'a> {
    /// When it is dropped, its thread deletes whatever pods are left, and ends.
    pub fn start(
        scope: &'a Scope<'a, '_>,
        contender: &'a Contender,
        sandbox: &'a Sandbox,
        pods: u16,
    ) -> anyhow::Result<Self> {
        let ((jobs, queue), (report, started)) = (mpsc::channel(), mpsc::channel());
        scope.spawn(move || {
            let ready = report.clone();
            let play = move |host: &Host| play(&Lab::new(&contender.setup, host), pods, &ready, queue);
            let outcome = match &contender.namespaces {
                Some(folder) => sandbox::join(folder).map(|host| play(&host)),
                None => sandbox.run(play),
            };
            outcome.flatten().or_else(|error| report.send(Err(error)))
        });
        started.recv()?.with_context(|| format!("cannot make a host for {}", contender.name))?;
        Ok(Self { contender, jobs })
    }

    pub fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Stage) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (reply, answer) = mpsc::channel();
        // If the thread has gone, so has the reply's sender.
        let _ = self.jobs.send(Box::new(move |stage| drop(reply.send(job(stage)))));
        answer.recv()?.with_context(|| self.contender.name.clone())
    }
}

fn play(lab: &Lab, pods: u16, ready: &Sender<anyhow::Result<()>>, queue: Receiver<Job>) -> anyhow::Result<()> {
    let slots = (0..pods).map(|_| lab.pod().map(|pod| Slot { pod, result: None })).collect::<Verdict<_>>();
    let mut stage = Stage { runtime: lab.runtime.clone(), slots: slots.map_err(failure)? };
    let _ = ready.send(Ok(()));
    queue.into_iter().for_each(|job| job(&mut stage));
    stage.runtime.settle();
    Ok(())
}

fn failure(stop: Stop) -> anyhow::Error {
    let (Stop::Fail(reason) | Stop::Blocked(reason) | Stop::NotApplicable(reason)) = stop;
    anyhow!(reason)
}

impl Stage {
    pub fn call(&mut self, verb: Verb, slot: usize) -> anyhow::Result<Cost> {
        self.slots[slot].call(&self.runtime, verb)
    }

    pub fn peak_kib(&mut self, verb: Verb, slot: usize) -> anyhow::Result<u64> {
        Ok(self.slots[slot].call(&Runtime { measures_memory: true, ..self.runtime.clone() }, verb)?.peak_kib)
    }

    pub fn delete_all(&mut self) -> anyhow::Result<()> {
        self.runtime.settle();
        Ok(())
    }

    /// From the start of the first call to the end of the last.
    pub fn burst(&mut self, verb: Verb) -> anyhow::Result<Duration> {
        let (start, runtime) = (&Barrier::new(self.slots.len()), &self.runtime);
        let run = |slot: &mut Slot| {
            start.wait();
            let began = Instant::now();
            slot.call(runtime, verb).map(|_| [began, Instant::now()])
        };
        let spans = thread::scope(|scope| {
            let threads: Vec<_> = self.slots.iter_mut().map(|slot| scope.spawn(move || run(slot))).collect();
            let ended =
                threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            ended.collect::<anyhow::Result<Vec<[Instant; 2]>>>()
        })?;
        let times = || spans.iter().flatten().copied();
        Ok(times().max().zip(times().min()).map(|(last, first)| last - first).unwrap_or_default())
    }
}

impl Slot {
    fn call(&mut self, runtime: &Runtime, verb: Verb) -> anyhow::Result<Cost> {
        let mut call = || {
            if verb != Verb::Add {
                return Ok(runtime.try_del(&self.pod, self.result.take().as_ref())?.succeeded()?.cost);
            }
            self.pod.container_id = random_hex(64);
            let reply = runtime.try_add(&self.pod)?.succeeded()?;
            self.result = Some(AddResult(reply.object()?));
            Ok(reply.cost)
        };
        call().map_err(failure)
    }
}
