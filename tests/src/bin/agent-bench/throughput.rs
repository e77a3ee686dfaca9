//! One TCP stream between pods on two nodes, beside the same path made by hand.
//!
//! No wire is involved, so this measures CPU: the sender's core carries each packet across both nodes. A shared
//! machine's speed drifts by more than the difference sought, hence many short turns, each compared with its neighbours.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use tortie_tests::Pod;
use tortie_tests::bench::{Report, Samples};

use crate::by_hand::ByHand;
use crate::rig::Rig;

const ROUNDS: usize = 75;
/// For slow start, and for the buffers to grow.
const WARM_UP: Duration = Duration::from_millis(20);
const TURN: Duration = Duration::from_millis(80);
const WRITE_SIZE: usize = 128 * 1024;
const LEAST_RATIO: f64 = 0.95;

pub fn method() -> String {
    format!(
        "One TCP stream, each end on a core of its own. The paths take turns of {} ms, {ROUNDS} times over.\n\
         A ratio is the median of the rounds' ratios, with its 95% confidence interval.",
        TURN.as_millis()
    )
}

pub fn measure(rig: &Rig, report: &mut Report) {
    let (bare, with_nat) = (ByHand::beside(rig, "bare"), ByHand::beside(rig, "nat").with_nat());
    let paths = [
        ([&rig.members[0].pod, &rig.members[1].pod], rig.members[1].address),
        (bare.pods.each_ref(), ByHand::SERVER),
        (with_nat.pods.each_ref(), ByHand::SERVER),
    ];
    let round = |number: usize| {
        let mut rates = [0.0; 3];
        for index in (0..paths.len()).map(|turn| (turn + number) % paths.len()) {
            rates[index] = gigabits_a_second(paths[index].0, paths[index].1);
        }
        rates
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let against = |reference: usize| {
        let rate = |path: usize| rounds.iter().map(|rates| rates[path]).collect::<Samples>().median();
        let ratios: Samples = rounds.iter().map(|rates| rates[0] / rates[reference]).collect();
        let (ratio, (low, high)) = (ratios.median(), ratios.interval());
        (ratio, format!("{ratio:.3} ({low:.3} to {high:.3}): {:.1} and {:.1} Gbit/s", rate(0), rate(reference)))
    };
    let (ratio, figure) = against(1);
    let target = format!("at least {LEAST_RATIO}");
    report.judge(&format!("{:?}, to ip alone", rig.mode), &figure, &target, ratio >= LEAST_RATIO);
    report.note(&format!("{:?}, to ip and one NAT rule", rig.mode), &against(2).1);
}

pub fn gigabits_a_second([client, server]: [&Pod; 2], address: IpAddr) -> f64 {
    let listener = server.enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap());
    let target = (address, listener.local_addr().unwrap().port()).into();
    let mut sender = client.enter(|| TcpStream::connect_timeout(&target, Duration::from_secs(10)).unwrap());
    let (mut receiver, _) = listener.accept().unwrap();
    let sending = thread::spawn(move || {
        pin_to_core(0);
        let buffer = vec![1; WRITE_SIZE];
        while sender.write_all(&buffer).is_ok() {}
    });
    let receiving = thread::spawn(move || {
        pin_to_core(1);
        receive_for(&mut receiver, WARM_UP);
        receive_for(&mut receiver, TURN)
    });
    sending.join().unwrap();
    receiving.join().unwrap()
}

fn receive_for(stream: &mut TcpStream, span: Duration) -> f64 {
    let (mut buffer, mut bytes, started) = (vec![0; WRITE_SIZE], 0, Instant::now());
    while started.elapsed() < span {
        bytes += stream.read(&mut buffer).unwrap();
    }
    bytes as f64 * 8e-9 / started.elapsed().as_secs_f64()
}

/// Counts among the cores that the calling thread may use. With only one, both ends share it.
pub fn pin_to_core(index: usize) {
    let (this_thread, mut chosen) = (Pid::from_raw(0), CpuSet::new());
    let allowed = sched_getaffinity(this_thread).unwrap();
    let cores = (0..CpuSet::count()).filter(|core| allowed.is_set(*core).unwrap());
    chosen.set(cores.cycle().nth(index).unwrap()).unwrap();
    sched_setaffinity(this_thread, &chosen).unwrap();
}
