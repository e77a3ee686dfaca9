//! Delegation to an IPAM plugin, watched through a stand-in that takes the configured one's place.

use serde_json::Value;

use super::{Check, must, should};
use crate::lab::{Lab, listed};
use crate::protocol::Version::{V0_3_0, V0_4_0, V1_0_0, V1_1_0};
use crate::protocol::{AddResult, Call, Pod, Reply, Verb, shape_faults};
use crate::stand_in::{self, Received, StandIn};
use crate::verdict::{Step, Stop, Verdict, not_applicable, require};

const PROTOCOL: &str = "4 Protocol";
const PROCEDURE: &str = "4 Procedure";

pub const CHECKS: &[Check] = &[
    must("delegate.add", "4 Delegation", "the pod gets the address that the delegate chose", add),
    must("delegate.add-failure", "2 Errors", "ADD fails when the delegate's ADD does", add_failure),
    must("delegate.environment", PROTOCOL, "the delegate gets the plugin's environment", environment),
    must("delegate.config", PROTOCOL, "the delegate gets the whole configuration", config),
    must("delegate.del", PROCEDURE, "DEL reaches the delegate", |lab| forwards(lab, Verb::Del)),
    must("delegate.check", PROCEDURE, "CHECK reaches the delegate", |lab| forwards(lab, Verb::Check)).since(V1_0_0),
    must("delegate.gc", PROCEDURE, "GC reaches the delegate", |lab| forwards(lab, Verb::Gc)).since(V1_1_0),
    must("delegate.status", "2 STATUS", "STATUS reaches the delegate", |lab| forwards(lab, Verb::Status)).since(V1_1_0),
    must("delegate.ipam-result", "5 Delegated", "the configured IPAM plugin's result names no interface", ipam_result)
        .since(V0_3_0),
    should("delegate.errors", PROCEDURE, "the delegate's failure of any other verb is passed on", errors).since(V1_0_0),
    should("delegate.undo", PROCEDURE, "the delegate's failed ADD is followed by its DEL", undo).since(V1_0_0),
    should("delegate.stderr", PROCEDURE, "the delegate's standard error is passed on", stderr).since(V1_0_0),
];

/// One pod on a network whose IPAM plugin is the stand-in.
struct Scene {
    stand_in: StandIn,
    pod: Pod,
}

impl Scene {
    fn new(lab: &Lab) -> Verdict<Self> {
        let mut stand_in = StandIn::install(lab.runtime)?;
        stand_in.runtime.env.insert("CONFORMANCE_MARK".to_owned(), "inherited".to_owned());
        Ok(Self { stand_in, pod: lab.pod()? })
    }

    fn call(&self, verb: Verb, result: Option<&AddResult>) -> Verdict<Call> {
        let (runtime, network) = (&self.stand_in.runtime, &self.stand_in.runtime.network);
        match verb {
            Verb::Check if network.disable_check => not_applicable("the configuration sets disableCheck"),
            Verb::Gc if network.disable_gc => not_applicable("the configuration sets disableGC"),
            Verb::Gc => Ok(runtime.gc_call(&network.first, &[&self.pod])),
            Verb::Status | Verb::Version => Ok(runtime.network_call(&network.first, verb)),
            Verb::Add | Verb::Del | Verb::Check => {
                let result = result.filter(|_| runtime.version.gives_del_the_result());
                Ok(runtime.pod_call(&network.first, verb, &self.pod, result))
            }
        }
    }

    fn send(&self, verb: Verb, result: Option<&AddResult>) -> Verdict<Reply> {
        self.stand_in.runtime.execute(&self.call(verb, result)?)
    }

    fn add(&self) -> Verdict<AddResult> {
        self.stand_in.runtime.add(&self.pod)
    }

    fn received(&self, verb: Verb) -> Verdict<Received> {
        self.stand_in.received(verb)?.ok_or_else(|| Stop::Fail(format!("the delegate got no {}", verb.as_str())))
    }

    /// What the plugin was given for an ADD, and what it gave the delegate.
    fn relayed_add(lab: &Lab) -> Verdict<(Call, Received)> {
        let scene = Self::new(lab)?;
        scene.add().preparing()?;
        Ok((scene.call(Verb::Add, None)?, scene.received(Verb::Add).preparing()?))
    }
}

fn add(lab: &Lab) -> Verdict {
    let scene = Scene::new(lab)?;
    let (result, address) = (scene.add()?, stand_in::ADDRESS.into());
    require!(result.pod_addresses().contains(&address), "the delegate chose {address}, and the result lacks it");
    require!(scene.pod.netns.state()?.has_address(address), "the delegate chose {address}, and the pod lacks it");
    Ok(())
}

fn add_failure(lab: &Lab) -> Verdict {
    let scene = Scene::new(lab)?;
    scene.stand_in.fail_on(Verb::Add)?;
    scene.send(Verb::Add, None)?.refused().map(drop)
}

fn environment(lab: &Lab) -> Verdict {
    let (sent, received) = Scene::relayed_add(lab)?;
    // Only names are reported, here and for the configuration: a value may be a secret.
    let changed: Vec<_> = sent.env.keys().filter(|name| received.env.get(*name) != sent.env.get(*name)).collect();
    require!(changed.is_empty(), "dropped or changed on the way: {}", listed(&changed));
    Ok(())
}

fn config(lab: &Lab) -> Verdict {
    let (sent, received) = Scene::relayed_add(lab)?;
    let changed = sent.config.iter().filter(|(key, value)| !includes(&received.config[key], value));
    let changed: Vec<_> = changed.map(|(key, _)| key).collect();
    require!(changed.is_empty(), "dropped or changed on the way: {}", listed(&changed));
    Ok(())
}

/// A plugin may add keys for its delegate.
fn includes(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Object(keys) => keys.iter().all(|(key, value)| includes(&whole[key], value)),
        _ => whole == part,
    }
}

fn forwards(lab: &Lab, verb: Verb) -> Verdict {
    let scene = Scene::new(lab)?;
    let result = scene.add().preparing()?;
    scene.send(verb, Some(&result))?;
    let received = scene.received(verb)?;
    if verb == Verb::Gc {
        let key = "cni.dev/valid-attachments";
        let is_same = scene.call(verb, None)?.config.get(key) == received.config.get(key);
        require!(is_same, "the delegate got another {key}");
    }
    Ok(())
}

fn ipam_result(lab: &Lab) -> Verdict {
    let Some(ipam) = lab.runtime.network.first.ipam().filter(|ipam| lab.runtime.find(&ipam.binary).is_some()) else {
        return not_applicable("the configuration names no IPAM binary in the plugin folders");
    };
    let reply = lab.runtime.execute(&lab.runtime.pod_call(&ipam, Verb::Add, &lab.pod()?, None))?;
    if !reply.status.success() {
        return not_applicable(&format!("{} does not work without its caller: {}", reply.label, reply.complaint()));
    }
    let result = AddResult(reply.object()?);
    require!(result.interfaces().is_empty(), "{} lists interfaces", reply.label);
    // With no interfaces listed, any `interface` in `ips` is an index out of range.
    let faults = shape_faults(&result.0, lab.runtime.version);
    require!(faults.is_empty(), "in the result of {}, {}", reply.label, listed(&faults));
    Ok(())
}

fn errors(lab: &Lab) -> Verdict {
    let scene = Scene::new(lab)?;
    let result = scene.add().preparing()?;
    for (verb, since) in [(Verb::Check, V0_4_0), (Verb::Status, V1_1_0), (Verb::Gc, V1_1_0), (Verb::Del, V1_0_0)] {
        if lab.runtime.version < since || scene.call(verb, None).is_err() {
            continue;
        }
        scene.stand_in.fail_on(verb)?;
        let reply = scene.send(verb, Some(&result))?;
        // A verb that never reaches the delegate fails its own check.
        if scene.stand_in.received(verb)?.is_some() {
            reply.refused().when("though the delegate failed")?;
        }
    }
    Ok(())
}

fn undo(lab: &Lab) -> Verdict {
    let scene = Scene::new(lab)?;
    scene.stand_in.fail_on(Verb::Add)?;
    scene.send(Verb::Add, None)?;
    scene.received(Verb::Add).preparing()?;
    scene.received(Verb::Del).map(drop)
}

fn stderr(lab: &Lab) -> Verdict {
    let scene = Scene::new(lab)?;
    let reply = scene.send(Verb::Add, None)?.succeeded().preparing()?;
    require!(reply.stderr.contains(stand_in::LOG_LINE), "{} swallowed the delegate's log line", reply.label);
    Ok(())
}
