//! Bad calls, and the error objects that answer them. Every plugin of the list is called on its own.

use serde_json::Value;

use super::{Check, must, should};
use crate::lab::Lab;
use crate::protocol::Version::V1_0_0;
use crate::protocol::{Call, Reply, Verb};
use crate::verdict::{Step, Verdict, not_applicable, require};

pub const CHECKS: &[Check] = &[
    must("error.exit-code", "2 Errors", "a call that cannot be carried out exits with a failure", exit_code),
    must("error.reserved-codes", "5 Error", "a code under 100 is one that the specification defines", reserved_codes),
    must("error.names-missing", "5 Error", "an error with code 4 names the missing variable", names_missing)
        .since(V1_0_0),
    must("error.names-invalid", "5 Error", "an error with code 4 names the invalid variable", names_invalid)
        .since(V1_0_0),
    should("error.object", "5 Error", "a failure prints an object with a code and a msg", object),
    should("error.version", "5 Error", "the error object has the cniVersion in use", version),
    should("error.bad-variable", "5 Error", "a missing or invalid variable gives code 4", bad_variable).since(V1_0_0),
    should("error.bad-json", "5 Error", "input that is not JSON gives code 6", bad_json).since(V1_0_0),
    should("error.bad-name", "1 Format", "a missing or illegal network name gives code 7", bad_name).since(V1_0_0),
];

const DEFINED_CODES: [u64; 10] = [1, 2, 3, 4, 5, 6, 7, 11, 50, 51];
const FIRST_FREE_CODE: u64 = 100;

/// One way to spoil a good ADD.
#[derive(Clone, Copy)]
enum Spoil {
    Unset(&'static str),
    Set(&'static str, &'static str),
    Input(&'static str),
    Name(Option<&'static str>),
}

const MISSING: [Spoil; 3] = [Spoil::Unset("CNI_CONTAINERID"), Spoil::Unset("CNI_NETNS"), Spoil::Unset("CNI_IFNAME")];
const UNKNOWN_COMMAND: Spoil = Spoil::Set("CNI_COMMAND", "FROBNICATE");
const INVALID: [Spoil; 3] =
    [UNKNOWN_COMMAND, Spoil::Set("CNI_CONTAINERID", "not legal!"), Spoil::Set("CNI_IFNAME", "a/b")];
const NOT_JSON: [Spoil; 2] = [Spoil::Input("{\"cniVersion\": "), Spoil::Input("")];
const BAD_NAMES: [Spoil; 2] = [Spoil::Name(None), Spoil::Name(Some("not legal!"))];
/// What no version lets a plugin carry out.
const IMPOSSIBLE: [Spoil; 4] = [Spoil::Unset("CNI_NETNS"), Spoil::Unset("CNI_IFNAME"), UNKNOWN_COMMAND, NOT_JSON[0]];
/// This one gets past the checks of a plugin's framework, to the plugin's own code.
const NO_SUCH_NETNS: Spoil = Spoil::Set("CNI_NETNS", "/run/cni-conformance/no-such-netns");

impl Spoil {
    fn apply(self, call: Call) -> Call {
        match self {
            Self::Unset(name) => call.without_env(name),
            Self::Set(name, value) => call.with_env(name, value),
            Self::Input(text) => Call { raw_input: Some(text), ..call },
            Self::Name(None) => call.without_key("name"),
            Self::Name(Some(name)) => call.with_key("name", name),
        }
    }

    fn situation(self) -> String {
        match self {
            Self::Unset(name) => format!("without {name}"),
            Self::Set(name, value) => format!("with {name}={value:?}"),
            Self::Input(text) => format!("with the input '{text}'"),
            Self::Name(None) => "with no network name".to_owned(),
            Self::Name(Some(name)) => format!("with the network name {name:?}"),
        }
    }
}

/// Judges every plugin's reply to every spoilt call. Applies if the judge found any one reply to apply.
fn each(lab: &Lab, spoils: &[Spoil], judge: impl Fn(Reply, Spoil) -> Verdict<bool>) -> Verdict {
    let mut applied = false;
    for spoil in spoils {
        let pod = lab.pod()?;
        for plugin in lab.runtime.plugins() {
            let reply = lab.runtime.execute(&spoil.apply(lab.runtime.pod_call(plugin, Verb::Add, &pod, None)));
            applied |= reply.and_then(|reply| judge(reply, *spoil)).when(&spoil.situation())?;
        }
    }
    if applied { Ok(()) } else { not_applicable("no bad call was answered with an error of this kind") }
}

pub fn refused_with(reply: Reply, code: u64) -> Verdict<bool> {
    let reply = reply.refused()?;
    let given = reply.error_code().map_or_else(|| "no code".to_owned(), |code| format!("code {code}"));
    require!(reply.error_code() == Some(code), "{} gave {given}: {}", reply.label, reply.complaint());
    Ok(true)
}

fn exit_code(lab: &Lab) -> Verdict {
    each(lab, &IMPOSSIBLE, |reply, _| reply.refused().map(|_| true))
}

fn reserved_codes(lab: &Lab) -> Verdict {
    each(lab, &[&MISSING[..], &INVALID, &NOT_JSON, &BAD_NAMES, &[NO_SUCH_NETNS]].concat(), |reply, _| {
        let Some(code) = reply.error_code() else { return Ok(false) };
        require!(code >= FIRST_FREE_CODE || DEFINED_CODES.contains(&code), "{} gave code {code}", reply.label);
        Ok(true)
    })
}

fn names_missing(lab: &Lab) -> Verdict {
    each(lab, &MISSING, names_variable)
}

fn names_invalid(lab: &Lab) -> Verdict {
    each(lab, &[&INVALID[..], &[NO_SUCH_NETNS]].concat(), names_variable)
}

fn names_variable(reply: Reply, spoil: Spoil) -> Verdict<bool> {
    let (Some(4), Spoil::Unset(name) | Spoil::Set(name, _)) = (reply.error_code(), spoil) else { return Ok(false) };
    let is_named = reply.error_text().is_some_and(|text| text.contains(name));
    require!(is_named, "{} said only: {}", reply.label, reply.complaint());
    Ok(true)
}

fn object(lab: &Lab) -> Verdict {
    each(lab, &[&IMPOSSIBLE[..], &[NO_SUCH_NETNS]].concat(), |reply, _| {
        if reply.status.success() {
            return Ok(false);
        }
        let (error, label) = (Value::from(reply.object()?), &reply.label);
        require!(error["code"].is_u64(), "{label} gave no whole number as code");
        require!(error["msg"].as_str().is_some_and(|msg| !msg.is_empty()), "{label} gave no text as msg");
        require!(error["details"].is_string() || error["details"].is_null(), "{label} gave details that are not text");
        Ok(true)
    })
}

fn version(lab: &Lab) -> Verdict {
    each(lab, &[NO_SUCH_NETNS, Spoil::Unset("CNI_IFNAME")], |reply, _| {
        let (false, Ok(error)) = (reply.status.success(), reply.object()) else { return Ok(false) };
        let given = error.get("cniVersion");
        let text = given.map_or_else(|| "no cniVersion".to_owned(), |given| format!("the cniVersion {given}"));
        require!(given.is_some_and(|given| given == lab.runtime.version.as_str()), "{} gave {text}", reply.label);
        Ok(true)
    })
}

fn bad_variable(lab: &Lab) -> Verdict {
    each(lab, &[MISSING, INVALID].concat(), |reply, _| refused_with(reply, 4))
}

fn bad_json(lab: &Lab) -> Verdict {
    each(lab, &NOT_JSON, |reply, _| refused_with(reply, 6))
}

fn bad_name(lab: &Lab) -> Verdict {
    each(lab, &BAD_NAMES, |reply, _| refused_with(reply, 7))
}
