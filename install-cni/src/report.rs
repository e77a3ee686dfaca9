//! Messages for the container's log.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::Write;

/// Prints one line. File names and servers' answers end up here, so control characters are spelt out.
pub fn line(message: impl Display) {
    let mut text = String::new();
    for character in message.to_string().chars() {
        if character.is_control() { text.extend(character.escape_default()) } else { text.push(character) }
    }
    // A closed log is no reason to stop installing.
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// Prints each warning when it first applies, not on every pass of the sidecar.
#[derive(Default)]
pub struct Warnings {
    last_pass: BTreeSet<String>,
    this_pass: BTreeSet<String>,
}

impl Warnings {
    pub fn warn(&mut self, message: impl Display) {
        let message = message.to_string();
        if !self.last_pass.contains(&message) && !self.this_pass.contains(&message) {
            line(format_args!("warning: {message}"));
        }
        self.this_pass.insert(message);
    }

    pub fn start_pass(&mut self) {
        self.last_pass = std::mem::take(&mut self.this_pass);
    }
}
