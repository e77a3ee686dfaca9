//! A backup's file: a header, a JSON object for each stored one, and a count that shows that the file is whole.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tortie_datastore::Key;

use crate::error::{Error, Result};
use crate::manifests;
use crate::snapshot::Snapshot;

const FORMAT: &str = "tortie-backup";
const VERSION: u64 = 1;
/// About three times what 150,000 pods make.
const LARGEST_MIB: u64 = 1024;

#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    format: String,
    version: u64,
    pub taken: String,
    pub datastore: String,
}

#[derive(Serialize, Deserialize)]
struct Item {
    kind: String,
    /// An affinity's node, or an endpoint's namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    within: String,
    name: String,
    value: Value,
}

pub struct Writer<W> {
    output: W,
    count: usize,
}

impl<W: Write> Writer<W> {
    pub fn begin(mut output: W, datastore: String) -> io::Result<Self> {
        let taken = format!("{:.0}", jiff::Timestamp::now());
        write_line(&mut output, &Header { format: FORMAT.to_owned(), version: VERSION, taken, datastore })?;
        Ok(Self { output, count: 0 })
    }

    pub fn add(&mut self, key: &Key, value: Value) -> io::Result<()> {
        let (kind, within, name) = parts_of(key);
        self.count += 1;
        write_line(&mut self.output, &Item { kind: kind.to_owned(), within: within.to_owned(), name, value })
    }

    pub fn end(mut self) -> io::Result<()> {
        write_line(&mut self.output, &json!({"objects": self.count}))?;
        self.output.flush()
    }
}

fn write_line(output: &mut impl Write, line: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *output, line)?;
    output.write_all(b"\n")
}

pub fn kind_of(key: &Key) -> &'static str {
    parts_of(key).0
}

fn parts_of(key: &Key) -> (&'static str, &str, String) {
    match key {
        Key::Pool(name) => ("IPPool", "", name.clone()),
        Key::Reservation(name) => ("IPReservation", "", name.clone()),
        Key::Node(name) => ("Node", "", name.clone()),
        Key::FelixConfiguration(name) => ("FelixConfiguration", "", name.clone()),
        Key::Profile(name) => ("Profile", "", name.clone()),
        Key::ClusterInformation => ("ClusterInformation", "", "default".to_owned()),
        Key::IpamConfig => ("IPAMConfig", "", "default".to_owned()),
        Key::Block(cidr) => ("IPAMBlock", "", cidr.to_string()),
        Key::Affinity { node, block } => ("BlockAffinity", node, block.to_string()),
        Key::Handle(id) => ("IPAMHandle", "", id.clone()),
        Key::Endpoint { namespace, name } => ("WorkloadEndpoint", namespace, name.clone()),
        other => ("Other", "", other.to_string()),
    }
}

fn key_of(Item { kind, within, name, .. }: &Item) -> Option<Key> {
    let name = Some(name.clone()).filter(|name| !name.is_empty())?;
    Some(match kind.as_str() {
        "IPPool" => Key::Pool(name),
        "IPReservation" => Key::Reservation(name),
        "Node" => Key::Node(name),
        "FelixConfiguration" => Key::FelixConfiguration(name),
        "Profile" => Key::Profile(name),
        "ClusterInformation" => Key::ClusterInformation,
        "IPAMConfig" => Key::IpamConfig,
        "IPAMBlock" => Key::Block(name.parse().ok()?),
        "BlockAffinity" => Key::Affinity { node: within.clone(), block: name.parse().ok()? },
        "IPAMHandle" => Key::Handle(name),
        "WorkloadEndpoint" => Key::Endpoint { namespace: within.clone(), name },
        _ => return None,
    })
}

/// All of it is checked before any of it is used.
pub fn read(path: &Path) -> Result<(Header, Snapshot)> {
    let parsed = load(path).map_err(|error| error.to_string()).and_then(|bytes| parse(&bytes));
    parsed.map_err(|problem| Error::Input(format!("{}: {problem}", path.display())))
}

fn load(path: &Path) -> io::Result<Vec<u8>> {
    let too_large = || io::Error::other(format!("it is larger than {LARGEST_MIB} MiB, which no backup is"));
    let source: Box<dyn Read> = match path {
        _ if path == Path::new("-") => Box::new(io::stdin()),
        _ if path.metadata()?.len() >= LARGEST_MIB << 20 => return Err(too_large()),
        _ => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    if source.take(LARGEST_MIB << 20).read_to_end(&mut bytes)? as u64 == LARGEST_MIB << 20 {
        Err(too_large())
    } else {
        Ok(bytes)
    }
}

fn parse(bytes: &[u8]) -> Result<(Header, Snapshot), String> {
    const CUT_SHORT: &str = "it is cut short; use a whole backup";
    let text = manifests::decode(bytes).ok_or("it is not text, or is cut short; if it is compressed, unpack it")?;
    let mut values = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter::<Value>();
    let header = header_of(values.next().and_then(Result::ok).unwrap_or_default())?;
    let (mut snapshot, mut count) = (Snapshot::default(), 0);
    while let Some(value) = values.next() {
        let value = value.map_err(|error| match error.is_eof() {
            true => CUT_SHORT.to_owned(),
            false => format!("it is damaged: {error}"),
        })?;
        match value["objects"].as_u64() {
            Some(_) if values.next().is_some() => return Err("something follows the backup's end; remove it".into()),
            Some(expected) if expected == count => return Ok((header, snapshot)),
            Some(expected) => return Err(format!("it has {count} objects, and should have {expected}")),
            None => count += 1,
        }
        let item: Item =
            serde_json::from_value(value).map_err(|error| format!("object {count} is damaged: {error}"))?;
        let key = key_of(&item).ok_or_else(|| format!("object {count} is no known {:?}", item.kind))?;
        if snapshot.objects.contains_key(&key) {
            return Err(format!("it has {key} twice"));
        }
        snapshot.insert(key, item.value.to_string().as_bytes()).map_err(|error| error.to_string())?;
    }
    Err(CUT_SHORT.to_owned())
}

fn header_of(first: Value) -> Result<Header, String> {
    match (first["format"].as_str(), first["version"].as_u64()) {
        (Some(FORMAT), Some(VERSION)) => {
            serde_json::from_value(first).map_err(|error| format!("its header is damaged: {error}"))
        }
        (Some(FORMAT), Some(version)) => {
            Err(format!("it is in format {version}; restore it with the release that wrote it"))
        }
        _ => Err("it does not begin as a file of `tortiectl backup` does".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = concat!(
        r#"{"format":"tortie-backup","version":1,"taken":"2026-01-02T03:04:05Z","datastore":"etcd"}"#,
        "\n",
        r#"{"kind":"IPPool","name":"pöds","value":{"spec":{"cidr":"10.0.0.0/24","future":1}}}"#,
        "\n",
        r#"{"kind":"BlockAffinity","within":"a","name":"10.0.0.0/26","value":{"state":"confirmed"}}"#,
        "\n",
        r#"{"objects":2}"#,
    );

    #[test]
    fn format_1_is_read_however_it_was_saved_and_is_written_back() {
        let (_, objects) = parse(FORMAT_1.as_bytes()).unwrap();
        let windows = format!("\u{feff}{} \r\n\r\n", FORMAT_1.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut written = Vec::new();
        let mut writer = Writer::begin(&mut written, String::new()).unwrap();
        objects
            .objects
            .iter()
            .for_each(|(key, value)| writer.add(key, serde_json::from_slice(value).unwrap()).unwrap());
        writer.end().unwrap();
        assert_eq!(objects.objects.len(), 2);
        assert!([windows.as_bytes(), &utf16, &written].iter().all(|bytes| parse(bytes).unwrap().1 == objects));
    }

    #[test]
    fn a_file_that_is_cut_anywhere_or_lacks_a_line_is_refused() {
        assert!((0..FORMAT_1.len()).all(|length| parse(&FORMAT_1.as_bytes()[..length]).is_err()));
        assert!(FORMAT_1.lines().all(|line| parse(FORMAT_1.replace(line, "").as_bytes()).is_err()));
        assert!(parse(FORMAT_1.repeat(2).as_bytes()).is_err());
        assert!(parse(FORMAT_1.replacen(":1,", ":2,", 1).as_bytes()).unwrap_err().contains("format 2"));
    }
}
