//! `backup` and `restore`. `docs/backup.md` has the rules.

mod file;
mod live;
mod merge;
mod restore;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;
use tortie_datastore::{Key, Scope};

use self::file::Writer;
pub use self::restore::{RestoreOptions, restore};
use crate::cluster::{self, Datastore};
use crate::consent::Consent;
use crate::error::{Answer, Error, Result};
use crate::output::{Format, Table, notice};
use crate::snapshot::{DERIVED, Snapshot, TRUTH, each_entry};

/// What only Calico's own parts read.
const FOR_CALICO: [Scope; 2] = [Scope::Profiles, Scope::Endpoints];

#[derive(clap::Args)]
pub struct BackupOptions {
    /// Where to write it, or - for standard output
    file: PathBuf,
    #[command(flatten)]
    consent: Consent,
}

/// How many objects there are of each kind.
#[derive(Default, Serialize)]
struct Tally(BTreeMap<&'static str, usize>);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    datastore: String,
    file: String,
    done: bool,
    objects: Tally,
    /// Why each corrupt object is not in it.
    left_out: Vec<String>,
}

pub async fn backup(options: &BackupOptions, flags: &cluster::Options, format: Format) -> Result<Answer> {
    let (path, datastore) = (options.file.as_path(), flags.store().await?);
    let is_stdout = path == Path::new("-");
    let mut report = Report { datastore: datastore.to_string(), file: path.display().to_string(), ..Report::default() };
    if !is_stdout && path.exists() && !path.is_file() {
        return Err(Error::Input(format!("{} is no plain file; name one, or - for standard output", report.file)));
    }
    report.done = match !is_stdout && path.exists() {
        true => options.consent.confirm(format_args!("Replace {}", report.file))?,
        false => !options.consent.dry_run,
    };
    match (report.done, is_stdout) {
        (false, _) => write(&datastore, io::sink(), &mut report).await?,
        (true, true) => write(&datastore, io::stdout(), &mut report).await?,
        (true, false) => write_file(&datastore, path, &mut report).await?,
    }
    if report.done && is_stdout {
        notice(&report)
    } else {
        format.print(&report)?
    }
    Ok(if report.left_out.is_empty() { Answer::Yes } else { Answer::No })
}

/// An older backup of that name stays until the new one is whole, and on the disk.
async fn write_file(datastore: &Datastore, path: &Path, report: &mut Report) -> Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let draft = path.with_file_name(format!(".tortie-backup.{}", std::process::id()));
    let failed = |error: io::Error| Error::Input(format!("cannot write {}: {error}", path.display()));
    let file = File::options().write(true).create_new(true).mode(0o600).open(&draft).map_err(failed)?;
    let written = write(datastore, &file, report).await;
    let placed = written.and_then(|()| file.sync_all().and_then(|()| fs::rename(&draft, &path)).map_err(Error::Output));
    placed.inspect_err(|_| drop(fs::remove_file(&draft)))
}

async fn write(datastore: &Datastore, output: impl Write, report: &mut Report) -> Result<()> {
    let mut writer = Writer::begin(BufWriter::new(output), datastore.to_string()).map_err(Error::Output)?;
    each_entry(
        &datastore.store,
        &[&TRUTH[..], &DERIVED, &FOR_CALICO, &[Scope::ClusterInformation]].concat(),
        |entry| {
            if let Err(error) = Snapshot::default().insert(entry.key.clone(), &entry.value) {
                report.left_out.push(error.to_string());
                return Ok(());
            }
            report.objects.add(&entry.key);
            // The oldest affinities have no value.
            writer.add(&entry.key, serde_json::from_slice(&entry.value).unwrap_or(json!({}))).map_err(Error::Output)
        },
    )
    .await?;
    if !["IPPool", "IPAMBlock"].iter().any(|kind| report.objects.0.contains_key(kind)) {
        return Err(Error::Refused(format!("{datastore} has no pool and no block; check that it is the right one")));
    }
    writer.end().map_err(Error::Output)
}

impl Tally {
    fn add(&mut self, key: &Key) {
        *self.0.entry(file::kind_of(key)).or_default() += 1;
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["KIND", "OBJECTS"]);
        self.0.iter().for_each(|(kind, count)| table.row(&[kind, count]));
        if self.0.is_empty() { Ok(()) } else { writeln!(f, "{}", table.to_string().trim_end()) }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.objects)?;
        self.left_out.iter().try_for_each(|why| writeln!(f, "left out: {why}"))?;
        write!(f, "{} {} to {}.", if self.done { "Wrote" } else { "Would write" }, self.datastore, self.file)
    }
}
