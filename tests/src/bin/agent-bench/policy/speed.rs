//! Throughput and new connections between two isolated pods, in turns with pods that have no policy.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use nix::libc::linger;
use nix::sys::socket::{setsockopt, sockopt};

use tortie_tests::bench::{Report, Samples};

use super::Pair;
use crate::throughput::{gigabits_a_second, pin_to_core};

const ROUNDS: usize = 61;
const TURN: Duration = Duration::from_millis(50);
const LEAST_RATIO: f64 = 0.9;
/// Below the ports that clients take.
const PORT: u16 = 2000;

/// The references are a node whose agent has seen no policy, and one whose agent has policy off.
pub fn measure(loaded: &Pair, references: &[Pair; 2], report: &mut Report) {
    let pairs = [loaded, &references[0], &references[1]];
    let stream = |pair: &Pair| gigabits_a_second(pair.pods.each_ref(), pair.addresses[1]);
    compare(report, "Throughput", "Gbit/s", pairs, stream);
    compare(report, "New connections", "k/s", pairs, |pair| connections_a_second(pair) / 1e3);
}

fn compare(report: &mut Report, what: &str, unit: &str, pairs: [&Pair; 3], rate: impl Fn(&Pair) -> f64) {
    let round = |number: usize| {
        let mut rates = [0.0; 3];
        for index in (0..pairs.len()).map(|turn| (turn + number) % pairs.len()) {
            rates[index] = rate(pairs[index]);
        }
        rates
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let against = |reference: usize| {
        let median = |pair: usize| rounds.iter().map(|rates| rates[pair]).collect::<Samples>().median();
        let ratios: Samples = rounds.iter().map(|rates| rates[0] / rates[reference]).collect();
        let (ratio, (low, high)) = (ratios.median(), ratios.interval());
        (ratio, format!("{ratio:.3} ({low:.3} to {high:.3}): {:.1} and {:.1} {unit}", median(0), median(reference)))
    };
    let (ratio, figure) = against(1);
    report.judge(&format!("{what}, to no policy"), &figure, &format!("at least {LEAST_RATIO}"), ratio >= LEAST_RATIO);
    report.note(&format!("{what}, to policy off"), &against(2).1);
}

/// One thread plays both ends and sends no data, so that the kernel's work is all there is.
fn connections_a_second(pair: &Pair) -> f64 {
    let listener = pair.pods[1].enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).unwrap());
    let server = SocketAddr::new(pair.addresses[1], PORT);
    pair.pods[0].enter(|| {
        pin_to_core(0);
        let (started, mut count) = (Instant::now(), 0);
        while started.elapsed() < TURN {
            let client = TcpStream::connect(server).unwrap();
            let _accepted = listener.accept().unwrap();
            // A reset leaves no port waiting.
            setsockopt(&client, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 }).unwrap();
            drop(client);
            count += 1;
        }
        f64::from(count) / started.elapsed().as_secs_f64()
    })
}
