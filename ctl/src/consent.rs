//! `--dry-run` and `--yes`.

use std::fmt::Display;
use std::io::{self, IsTerminal};

use crate::error::{Error, Result};
use crate::output::notice;

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Consent {
    /// Say what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

impl Consent {
    /// Whether to go ahead with `action`, such as "Delete the pool a": false on a dry run. A no is an error.
    pub fn confirm(self, action: impl Display) -> Result<bool> {
        if self.dry_run || self.yes {
            return Ok(!self.dry_run);
        }
        if !io::stdin().is_terminal() {
            return Err(Error::Input(format!("there is no terminal to ask \"{action}?\"; pass --yes, or --dry-run")));
        }
        notice(format_args!("{action}? [y/N]"));
        let mut reply = String::new();
        match io::stdin().read_line(&mut reply).map(|_| reply.trim().to_ascii_lowercase()).as_deref() {
            Ok("y" | "yes") => Ok(true),
            _ => Err(Error::Refused("not confirmed, so nothing was changed".to_owned())),
        }
    }
}
