//! Variables as manifests really set them: blank for "unset", or with the newline of the file they came from.

use clap::{Arg, Command, Parser};

/// Parses the command line and the environment, and exits with a message if they are wrong.
pub fn parse_arguments<T: Parser>() -> T {
    let mut command = tidy_variables(T::command());
    let parsed = T::from_arg_matches(&command.get_matches_mut());
    parsed.unwrap_or_else(|error| error.format(&mut command).exit())
}

fn tidy_variables(command: Command) -> Command {
    command.mut_args(tidy).mut_subcommands(tidy_variables)
}

fn tidy(argument: Arg) -> Arg {
    let Some(value) = argument.get_env().and_then(|name| std::env::var(name).ok()) else { return argument };
    match value.trim_start_matches('\u{feff}').trim() {
        "" => argument.env(None),
        trimmed if trimmed == value => argument,
        trimmed => argument.env(None).default_value(&*trimmed.to_owned().leak()).hide_default_value(true),
    }
}

/// Reads a yes or a no, however it is spelt.
pub fn parse_switch(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" | "enabled" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" | "disabled" => Ok(false),
        _ => Err("write true or false".to_owned()),
    }
}
