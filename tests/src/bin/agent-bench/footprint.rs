//! The agent's memory on a full node, and its CPU when nothing changes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use tortie_tests::at_once;
use tortie_tests::bench::{Report, cpu_time, mebibytes};

use crate::rig::Rig;

const PODS: usize = 110;
const MOST_MIB: f64 = 20.0;
/// The chart's readiness probe comes this often, and its liveness probe half as often.
const PROBE_PERIOD: Duration = Duration::from_secs(5);
const IDLE_PROBES: u32 = 6;

pub fn measure(rig: &Rig, report: &mut Report) {
    let (node, agent) = (&rig.members[0].node, &rig.members[0].agent);
    let pods: Vec<_> = (1..PODS).map(|number| rig.site.pod_on(node, &format!("pod-{number}"), json!({}))).collect();
    at_once(&pods, |pod| rig.add(node, pod));
    assert_eq!(agent.get("/metrics").unwrap().0, 200);
    sleep(PROBE_PERIOD);

    let (started, cpu_before) = (Instant::now(), cpu_time(agent));
    for probe in 0..IDLE_PROBES {
        sleep(PROBE_PERIOD);
        let paths = if probe % 2 == 0 { &["/readyz"][..] } else { &["/readyz", "/livez"] };
        assert!(paths.iter().all(|path| agent.get(path).unwrap().0 == 200));
    }
    let (idle, cpu) = (started.elapsed(), cpu_time(agent).saturating_sub(cpu_before));
    let millicores = cpu.div_duration_f64(idle) * 1000.0;

    let [resident, peak, anonymous] = ["VmRSS", "VmHWM", "RssAnon"].map(|field| mebibytes(agent, field));
    let figure = format!("{resident:.1} MiB (peak {peak:.1}; {anonymous:.1} not the binary's)");
    report.judge(&format!("Resident with {PODS} pods"), &figure, &format!("at most {MOST_MIB}"), resident <= MOST_MIB);
    let figure = format!("{millicores:.2} millicores over {} s, probes included", idle.as_secs());
    report.judge("Idle CPU", &figure, "under 1", millicores < 1.0);
}
