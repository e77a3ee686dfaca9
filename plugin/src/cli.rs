//! The binary when a person or an installer runs it.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use crate::call::block_on;
use crate::cluster::Cluster;
use crate::cni::{Variables, Version, process_variables};
use crate::config::{Basics, Config, Document, takes_port_mappings};
use crate::error::{Error, Result};
use crate::persona::{Persona, Role};
use crate::{logging, upgrade};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const TEST_TIMEOUT: Duration = Duration::from_secs(2);

pub fn run(persona: Persona, flag: Option<&str>) -> ExitCode {
    logging::start(None);
    let name = persona.name();
    let outcome = match flag.map(|flag| flag.trim_start_matches('-')) {
        None | Some("h" | "help") => Ok(usage(persona)),
        Some("v" | "V" | "version") => Ok(format!("{name} {VERSION}")),
        Some("check-config") => own_entries().map(|_| "the config is valid".to_owned()),
        Some("t") => block_on(test_connections()).flatten().map(|()| "the datastore is ready".to_owned()),
        Some("upgrade") => block_on(upgrade::adopt_host_local()).flatten(),
        Some(_) => {
            let _ =
                writeln!(io::stderr(), "{name}: unknown argument {:?}\n\n{}", flag.unwrap_or_default(), usage(persona));
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(text) => writeln!(io::stdout(), "{text}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
        Err(error) => {
            let _ = writeln!(io::stderr(), "{name}: {}", tortie_datastore::printable(&error.to_string()));
            ExitCode::FAILURE
        }
    }
}

fn usage(persona: Persona) -> String {
    let (name, versions) = (persona.name(), Version::ALL.map(Version::as_str).join(", "));
    let job = if persona.role == Role::Ipam { "hands out cluster-wide addresses" } else { "networks pods" };
    format!(
        "{name} {VERSION}: Tortie, a CNI plugin that {job}
CNI versions: {versions}

Usage: a container runtime runs it, with CNI_COMMAND and the other CNI variables set and a
network config on standard input. By hand:

  {name} --check-config < FILE   check a .conf or .conflist, touching nothing
  {name} -t < FILE               also test that its datastore and API server answer
  {name} -upgrade                book the addresses that host-local gave this node's pods
  {name} --version"
    )
}

fn own_entries() -> Result<Vec<(Basics, Config)>> {
    own_entries_in(&Document::read(io::stdin().lock())?, &process_variables)
}

/// Each entry of a config that is ours or uses our IPAM, parsed as a runtime would pass it.
pub fn own_entries_in(document: &Document, variables: Variables<'_>) -> Result<Vec<(Basics, Config)>> {
    let root = document.root();
    let mut entries: Vec<Document> = Vec::new();
    for (index, plugin) in root.array("plugins")?.iter().enumerate() {
        root.element(&format!("plugins[{index}]"), plugin)?;
        let mut entry = plugin.as_object().cloned().unwrap_or_default();
        for key in ["name", "cniVersion"] {
            entry.extend(root.value(key)?.map(|value| (key.to_owned(), value.clone())));
        }
        entries.push(Document(entry));
    }
    if entries.is_empty() {
        entries.push(document.clone());
    }
    let parsed: Vec<_> =
        entries.iter().filter_map(|entry| parse_if_own(entry, variables).transpose()).collect::<Result<_>>()?;
    if entries.iter().filter(|entry| takes_port_mappings(entry)).count() > 1 {
        log::warn!("two plugins have the portMappings capability, so each hostPort is set up twice; keep one");
    }
    if parsed.is_empty() {
        log::warn!("no plugin in the config has the type tortie or calico, or uses their IPAM");
    }
    Ok(parsed)
}

fn parse_if_own(entry: &Document, variables: Variables<'_>) -> Result<Option<(Basics, Config)>> {
    let root = entry.root();
    let kind = root.text("type")?.ok_or_else(|| root.invalid("type", "is missing; name the plugin in it"))?;
    let ipam_kind = root.section("ipam")?.text("type")?;
    let Some(persona) = Persona::of_type(&kind).or_else(|| Persona::of_type(&ipam_kind?)) else { return Ok(None) };
    let basics = Basics::parse(entry, persona, variables)?;
    let config = Config::parse(entry, &basics, variables)?;
    Ok(Some((basics, config)))
}

async fn test_connections() -> Result<()> {
    let entries = own_entries()?;
    if entries.is_empty() {
        return Err(Error::Config("the config has no datastore to test; give one that uses Tortie".to_owned()));
    }
    for (basics, config) in entries {
        let mut cluster = Cluster::connect(&basics, config, Some(TEST_TIMEOUT))?;
        match cluster.ledger.check_unlocked().await.map_err(Error::from) {
            Err(Error::Moved(note)) => {
                cluster.follow(*note).await?;
                cluster.ledger.check_unlocked().await?;
            }
            outcome => outcome?,
        }
        cluster.check_api().await?;
    }
    Ok(())
}
