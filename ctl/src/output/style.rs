//! Colour. Text carries marks, which become escape sequences only as it is written to a terminal.

use std::env;
use std::fmt::Display;
use std::io::IsTerminal;

/// Unicode keeps these for a program's own use. The first ends a tone.
const MARKS: [(char, &str); 6] = [
    ('\u{fdd0}', "\x1b[0m"),
    ('\u{fdd1}', "\x1b[32m"),
    ('\u{fdd2}', "\x1b[33m"),
    ('\u{fdd3}', "\x1b[31m"),
    ('\u{fdd4}', "\x1b[1m"),
    ('\u{fdd5}', "\x1b[2m"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Good = 1,
    Warning,
    Bad,
    Strong,
    Faint,
}

impl Tone {
    /// For `Display` alone: JSON would keep the marks.
    pub fn paint(self, text: impl Display) -> String {
        format!("{}{text}{}", MARKS[self as usize].0, MARKS[0].0)
    }
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Names come from files and from other people's objects, and must not drive the terminal.
pub fn printable(text: &impl Display, in_colour: bool) -> String {
    let mut safe = String::new();
    for character in text.to_string().chars() {
        match MARKS.iter().find(|(mark, _)| *mark == character) {
            Some((_, sequence)) if in_colour => safe.push_str(sequence),
            Some(_) => {}
            None if character.is_control() && character != '\n' => safe.extend(character.escape_default()),
            None => safe.push(character),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_sequence_is_shown_and_not_obeyed() {
        assert_eq!(printable(&"a\u{1b}[2J\rb\né", true), "a\\u{1b}[2J\\rb\né");
    }

    #[test]
    fn a_tone_leaves_no_trace_without_colour() {
        let painted = Tone::Bad.paint("full");
        assert_eq!([false, true].map(|colour| printable(&painted, colour)), ["full", "\x1b[31mfull\x1b[0m"]);
    }
}
