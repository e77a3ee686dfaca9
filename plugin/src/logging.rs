//! The log: one line for each call, in a file that many calls append to and any may rotate.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use jiff::Timestamp;
use log::{Level, LevelFilter, Log, Metadata};
use tortie_datastore::printable;

use crate::config::LogSettings;

const MAX_NOTES: usize = 20;

static LOGGER: Logger = Logger { settings: OnceLock::new(), notes: Mutex::new(Vec::new()) };

struct Logger {
    /// Unset for the command line, which has only standard error.
    settings: OnceLock<LogSettings>,
    /// Warnings and reclaims, which go on the call's line.
    notes: Mutex<Vec<String>>,
}

pub fn start(settings: Option<LogSettings>) {
    let _ = log::set_logger(&LOGGER);
    log::set_max_level(settings.as_ref().map_or(LevelFilter::Info, |settings| settings.level.max(LevelFilter::Info)));
    let _ = settings.map(|settings| LOGGER.settings.set(settings));
}

/// Writes the call's line.
pub fn finish(level: Level, summary: &str) {
    let notes = LOGGER.notes.lock().map(|notes| notes.join(" | ")).unwrap_or_default();
    LOGGER.write(level, &if notes.is_empty() { summary.to_owned() } else { format!("{summary} notes={notes:?}") });
}

impl Logger {
    fn write(&self, level: Level, text: &str) {
        let Some(settings) = self.settings.get() else { return };
        let line = format!("{:.3} {level} [{}] {}\n", Timestamp::now(), std::process::id(), printable(text));
        if let Err(error) = append(settings, &line)
            && settings.level > LevelFilter::Error
        {
            let _ = writeln!(io::stderr(), "tortie: cannot write the log {:?}: {error}", settings.path);
        }
    }
}

impl Log for Logger {
    /// Other crates' messages are dropped: they may hold headers or keys.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("tortie")
    }

    fn log(&self, record: &log::Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (level, text) = (record.level(), record.args().to_string());
        if level >= Level::Debug {
            self.write(level, &text);
        } else if let Ok(mut notes) = self.notes.lock() {
            if notes.contains(&text) {
                return;
            }
            if notes.len() < MAX_NOTES {
                notes.push(text.clone());
            }
        }
        let shown = match self.settings.get().map(|settings| settings.level) {
            Some(LevelFilter::Info) => LevelFilter::Warn,
            other => other.unwrap_or(LevelFilter::Info),
        };
        if level <= shown {
            let label = if level == Level::Warn { "warning" } else { &level.as_str().to_lowercase() };
            let _ = writeln!(io::stderr(), "tortie: {label}: {}", printable(&text));
        }
    }

    fn flush(&self) {}
}

fn append(settings: &LogSettings, line: &str) -> io::Result<()> {
    let open =
        || OpenOptions::new().create(true).append(true).mode(0o644).custom_flags(libc::O_NONBLOCK).open(&settings.path);
    let mut file = open().or_else(|error| match settings.path.parent() {
        Some(folder) if error.kind() == io::ErrorKind::NotFound => {
            DirBuilder::new().recursive(true).mode(0o755).create(folder).and_then(|()| open())
        }
        _ => Err(error),
    })?;
    if file.metadata()?.len() + line.len() as u64 > settings.max_bytes && rotate(settings, &file).is_ok() {
        file = open()?;
    }
    // One write to a file opened for appending does not mix with another's.
    file.write_all(line.as_bytes())
}

fn rotate(settings: &LogSettings, full: &File) -> io::Result<()> {
    // Only one call rotates a given file: another holds its lock, or has already renamed it.
    full.try_lock()?;
    if fs::metadata(&settings.path)?.ino() != full.metadata()?.ino() {
        return Ok(());
    }
    let numbered = |number: u32| {
        let mut name = settings.path.clone().into_os_string();
        name.push(format!(".{number}"));
        PathBuf::from(name)
    };
    let existing = (1..).take_while(|number| numbered(*number).exists()).last().unwrap_or(0);
    for number in (1..=existing).rev() {
        let age = fs::metadata(numbered(number))?.modified()?.elapsed().unwrap_or_default();
        if number >= settings.max_count || age > settings.max_age {
            fs::remove_file(numbered(number))?;
        } else {
            fs::rename(numbered(number), numbered(number + 1))?;
        }
    }
    fs::rename(&settings.path, numbered(1))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn rotation_keeps_the_newest_files_up_to_the_count_and_the_age() {
        let folder = tempfile::tempdir().unwrap();
        let (path, max_age) = (folder.path().join("logs/cni.log"), Duration::from_hours(1));
        let settings = LogSettings { level: LevelFilter::Info, path, max_bytes: 3, max_count: 2, max_age };
        let read = |suffix: &str| fs::read_to_string(format!("{}{suffix}", settings.path.display())).ok();
        for line in ["a\n", "b\n", "c\n", "d\n"] {
            append(&settings, line).unwrap();
        }
        assert_eq!(
            ["", ".1", ".2", ".3"].map(read),
            [Some("d\n".into()), Some("c\n".into()), Some("b\n".into()), None]
        );

        File::open(settings.path.with_extension("log.1")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        append(&settings, "e\n").unwrap();
        assert_eq!([".1", ".2"].map(read), [Some("d\n".into()), None]);
    }

    #[test]
    fn control_characters_are_shown_not_sent() {
        assert_eq!(printable("a\n\u{1b}[2Jé"), "a\\n\\u{1b}[2Jé");
    }
}
