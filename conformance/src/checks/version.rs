//! VERSION, and versions that a plugin lacks.

use serde_json::Value;

use super::{Check, must, should};
use crate::lab::Lab;
use crate::protocol::{PluginConfig, Runtime, Verb, Version};
use crate::verdict::{Step, Stop, Verdict, require};

pub const CHECKS: &[Check] = &[
    must("version.reported", "5 VERSION", "VERSION lists the supported versions", reported),
    must("version.echoed", "5 VERSION", "VERSION answers in the version that it was asked in", echoed)
        .since(Version::V1_0_0),
    should("version.unsupported", "5 Error", "ADD in an unsupported version is refused with code 1", unsupported),
];

/// The versions that the plugin lists, bar those that the suite does not know.
pub fn claimed_by(runtime: &Runtime, plugin: &PluginConfig) -> Verdict<Vec<Version>> {
    let reply = runtime.execute(&runtime.version_call(plugin))?.succeeded()?;
    let answer = Value::from(reply.object()?);
    let list = answer["supportedVersions"].as_array().filter(|list| !list.is_empty());
    let list: Option<Vec<&str>> = list.and_then(|list| list.iter().map(Value::as_str).collect());
    let list =
        list.ok_or_else(|| Stop::Fail(format!("{} gave no list of strings as supportedVersions", reply.label)))?;
    require!(answer["cniVersion"].is_string(), "{} gave no cniVersion", reply.label);
    Ok(list.into_iter().filter_map(Version::parse).collect())
}

fn reported(lab: &Lab) -> Verdict {
    lab.runtime.network.plugins().try_for_each(|plugin| claimed_by(lab.runtime, plugin).map(drop))
}

fn echoed(lab: &Lab) -> Verdict {
    // Before 1.0.0, VERSION had no input.
    for version in lab.setup.claimed.iter().filter(|version| **version >= Version::V1_0_0) {
        for plugin in lab.runtime.network.plugins() {
            let reply = lab.runtime.execute(&lab.runtime.at(*version).version_call(plugin))?.succeeded().preparing()?;
            let answered = &Value::from(reply.object().preparing()?)["cniVersion"];
            require!(answered == version.as_str(), "{} was asked in {version} and answered in {answered}", reply.label);
        }
    }
    Ok(())
}

fn unsupported(lab: &Lab) -> Verdict {
    let pod = lab.pod()?;
    for plugin in lab.runtime.plugins() {
        let call = lab.runtime.pod_call(plugin, Verb::Add, &pod, None).with_key("cniVersion", "99.0.0");
        super::error::refused_with(lab.runtime.execute(&call)?, 1).when("in version 99.0.0")?;
    }
    Ok(())
}
