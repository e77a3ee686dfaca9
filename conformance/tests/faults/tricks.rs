//! The ways in which a fault bends the sound plugin.

use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use serde_json::{Value, json};

use crate::plugin::{Request, Response, sound};

pub fn fail_if(broken: bool, request: Request) -> Response {
    if broken { Response::error(999) } else { sound(request) }
}

/// Reports success, having done nothing.
pub fn skip_if(broken: bool, request: Request) -> Response {
    if broken { Response::default() } else { sound(request) }
}

/// Reports success, whatever happened.
pub fn hide_failure_if(broken: bool, request: Request) -> Response {
    let response = sound(request);
    if broken && response.failed { Response { output: json!({}), ..Response::default() } } else { response }
}

pub fn edit_output(request: Request, verb: &str, edit: impl FnOnce(&mut Value)) -> Response {
    let mut response = sound(request.clone());
    if request.is(verb) && !response.failed {
        edit(&mut response.output);
    }
    response
}

pub fn edit_result_in(version: &str, request: Request, edit: impl FnOnce(&mut Value)) -> Response {
    if request.config["cniVersion"] == version { edit_output(request, "ADD", edit) } else { sound(request) }
}

pub fn edit_error(request: Request, edit: impl FnOnce(&mut Value)) -> Response {
    let mut response = sound(request);
    if response.failed {
        edit(&mut response.output);
    }
    response
}

pub fn recode(request: Request, right: u32, wrong: u32) -> Response {
    edit_error(request, |error| {
        if error["code"] == right {
            error["code"] = wrong.into();
        }
    })
}

/// Runs a shell line after the verb has succeeded.
pub fn after(verb: &str, request: Request, line: &str) -> Response {
    let response = sound(request.clone());
    assert!(!request.is(verb) || response.failed || request.shell(line), "{line}");
    response
}

/// Keeps the verb from the real IPAM plugin.
pub fn without_ipam_if(broken: bool, request: Request) -> Response {
    if broken { sound(request.with_key("ipam", json!({"type": "static", "addresses": []}))) } else { sound(request) }
}

pub fn deletes_first(request: Request) -> Response {
    if request.is("ADD") {
        sound(request.with("CNI_COMMAND", "DEL"));
    }
    sound(request)
}

/// Whether this container had a call with the verb before this one.
pub fn has_had(verb: &str, request: &Request) -> bool {
    let note = |verb: &str| env::temp_dir().join(format!("{verb}-{}", request.var("CNI_CONTAINERID")));
    let has_had = note(verb).exists();
    fs::write(note(request.var("CNI_COMMAND")), "").unwrap();
    has_had
}

/// Fails when a call with one of the verbs meets a call with the other, as if they shared a file with no lock.
pub fn collides(request: Request, verbs: [&str; 2]) -> Response {
    let Some(position) = verbs.iter().position(|verb| request.is(verb)) else { return sound(request) };
    let own = env::temp_dir().join(format!("{}-{}", verbs[position], process::id()));
    fs::write(&own, "").unwrap();
    let is_rival = |entry: fs::DirEntry| {
        entry.path() != own && entry.file_name().to_str().unwrap().starts_with(verbs[1 - position])
    };
    // Each call lingers, so that calls which start together meet even on a busy machine.
    let deadline = Instant::now() + Duration::from_millis(1500);
    while Instant::now() < deadline {
        if fs::read_dir(env::temp_dir()).unwrap().flatten().any(is_rival) {
            return Response::error(999);
        }
        thread::sleep(Duration::from_millis(20));
    }
    fs::remove_file(own).unwrap();
    sound(request)
}

pub fn drop_key(object: &mut Value, key: &str) {
    object.as_object_mut().unwrap().remove(key).unwrap();
}
