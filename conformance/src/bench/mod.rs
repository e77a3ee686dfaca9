//! `bench`: times whole calls of several networks' plugins, taking turns so that a noisy moment falls on all alike.

mod args;
mod figures;
mod player;
mod requests;

use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, ensure};

pub use self::args::BenchArgs;
use self::figures::{Figures, Samples};
use self::player::{Player, Stage};
use crate::interrupt::{self, Interrupt};
use crate::protocol::Verb;
use crate::report::printable;
use crate::sandbox::Sandbox;

const VERBS: [Verb; 2] = [Verb::Add, Verb::Del];
/// These calls are not timed, so they also warm the caches up and do whatever a plugin does once.
const TRACED_CALLS: usize = 3;
const COUNTED_CALLS: usize = 32;

struct Match<'a> {
    args: &'a BenchArgs,
    players: Vec<Player<'a>>,
    /// For each player, of ADD and of DEL.
    samples: Vec<[Samples; 2]>,
    interrupt: &'a Interrupt,
}

pub fn run(args: &BenchArgs) -> anyhow::Result<String> {
    let contenders = args.contenders()?;
    let sandboxes =
        contenders.iter().map(|it| Sandbox::new(&args.host, &it.setup.runtime)).collect::<Result<Vec<_>, _>>()?;
    let interrupt = &interrupt::watch().context("cannot watch for signals")?;
    let samples = thread::scope(|scope| {
        let start = |(contender, sandbox)| Player::start(scope, contender, sandbox, args.fill);
        let players = contenders.iter().zip(&sandboxes).map(start).collect::<Result<Vec<_>, _>>()?;
        let mut game =
            Match { args, samples: players.iter().map(|_| Default::default()).collect(), players, interrupt };
        game.play().map(|()| game.samples)
    })?;
    let figures = contenders.into_iter().zip(samples);
    let figures: Vec<_> =
        figures.map(|(it, [add, del])| Figures { name: it.name, add: add.into(), del: del.into() }).collect();
    Ok(figures::render(&figures, args.fill, args.format))
}

impl Match<'_> {
    fn play(&mut self) -> anyhow::Result<()> {
        for player in 0..self.players.len() {
            self.measure_memory(player)?;
            self.count_requests(player)?;
        }
        sleep(Duration::from_millis(self.args.settle));
        for _ in 0..self.args.rounds {
            self.time_singles()?;
        }
        (0..self.args.bursts).try_for_each(|round| self.time_bursts(round.into()))
    }

    fn ask<T: Send + 'static>(
        &self,
        player: usize,
        rest_ms: u64,
        job: impl FnOnce(&mut Stage) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        ensure!(!self.interrupt.happened(), "the run was interrupted");
        self.players[player].ask(job).inspect(|_| sleep(Duration::from_millis(rest_ms)))
    }

    /// No player always follows the same other, whose leavings it would pay for.
    fn order(&self, turn: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.players.len()).collect();
        fastrand::Rng::with_seed(turn as u64).shuffle(&mut order);
        order
    }

    fn slots(&self, most: usize) -> std::ops::Range<usize> {
        0..most.min(self.args.fill.into())
    }

    fn measure_memory(&mut self, player: usize) -> anyhow::Result<()> {
        // A plugin that fails says why here, where its standard error is kept.
        VERBS
            .into_iter()
            .try_for_each(|verb| self.ask(player, self.args.pause, move |stage| stage.call(verb, 0).map(drop)))?;
        for (index, verb) in VERBS.into_iter().enumerate() {
            for slot in self.slots(TRACED_CALLS) {
                match self.ask(player, self.args.pause, move |stage| stage.peak_kib(verb, slot)) {
                    Ok(peak) => {
                        self.samples[player][index].peak_kib = self.samples[player][index].peak_kib.max(Some(peak))
                    }
                    Err(error) if index == 0 && slot == 0 => {
                        eprintln!("cni-conformance: memory is not measured: {}", printable(&format!("{error:#}")));
                        return self.ask(player, self.args.pause, Stage::delete_all);
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    fn count_requests(&mut self, player: usize) -> anyhow::Result<()> {
        let (pages, slots) = (&self.players[player].contender.metrics, self.slots(COUNTED_CALLS));
        let count = |game: &Self| {
            sleep(Duration::from_millis(game.args.settle));
            let pages = pages.clone();
            game.ask(player, 0, move |_| pages.iter().map(|page| page.requests()).sum::<anyhow::Result<f64>>())
        };
        if pages.is_empty() {
            return Ok(());
        }
        let mut before = count(self)?;
        for (index, verb) in VERBS.into_iter().enumerate() {
            slots.clone().try_for_each(|slot| {
                self.ask(player, self.args.pause, move |stage| stage.call(verb, slot).map(drop))
            })?;
            let after = count(self)?;
            (self.samples[player][index].requests, before) = (Some((after - before) / slots.len() as f64), after);
        }
        Ok(())
    }

    fn time_singles(&mut self) -> anyhow::Result<()> {
        for (index, verb) in VERBS.into_iter().enumerate() {
            for slot in self.slots(usize::MAX) {
                for player in self.order(slot) {
                    let cost = self.ask(player, self.args.pause, move |stage| stage.call(verb, slot))?;
                    self.samples[player][index].singles.push(cost.time);
                }
            }
        }
        Ok(())
    }

    fn time_bursts(&mut self, round: usize) -> anyhow::Result<()> {
        for (index, verb) in VERBS.into_iter().enumerate() {
            for player in self.order(round) {
                let time = self.ask(player, self.args.settle, move |stage| stage.burst(verb))?;
                self.samples[player][index].bursts.push(time);
            }
        }
        Ok(())
    }
}
