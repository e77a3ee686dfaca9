//! A network configuration, from a `.conf` or a `.conflist`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Map, Value};

use super::Version;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    pub name: String,
    /// The newest version that the file names, if the suite knows it.
    pub version: Option<Version>,
    pub disable_check: bool,
    pub disable_gc: bool,
    /// The plugin that makes the interface.
    pub first: PluginConfig,
    pub chained: Vec<PluginConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PluginConfig {
    /// The binary's name, from `type`.
    pub binary: String,
    pub keys: Map<String, Value>,
}

#[derive(Debug, thiserror::Error)]
pub enum NetworkError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is over 1 MiB, more than a network configuration may be")]
    TooLarge,
    #[error("it is UTF-16; save it as UTF-8")]
    Utf16,
    #[error("it is not a JSON object")]
    Json(#[from] serde_json::Error),
    #[error("it needs a \"name\" for the network")]
    NoName,
    #[error("\"plugins\" must be a list of one or more objects")]
    NoPlugins,
    #[error("plugin {0} needs a \"type\" that is the file name of its binary, with no folder")]
    BadType(usize),
}

impl Network {
    pub fn load(path: &Path) -> Result<Self, NetworkError> {
        let mut bytes = Vec::new();
        if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
            return Err(NetworkError::TooLarge);
        }
        Self::parse(&bytes)
    }

    fn parse(bytes: &[u8]) -> Result<Self, NetworkError> {
        if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
            return Err(NetworkError::Utf16);
        }
        let keys: Map<String, Value> = serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes))?;
        let name = keys.get("name").and_then(Value::as_str).filter(|name| !name.is_empty());
        let name = name.ok_or(NetworkError::NoName)?.to_owned();
        let objects = match keys.get("plugins") {
            None => Some(vec![&keys]),
            Some(list) => list.as_array().and_then(|list| list.iter().map(Value::as_object).collect()),
        };
        let mut plugins = (objects.ok_or(NetworkError::NoPlugins)?.into_iter().zip(1..))
            .map(|(keys, position)| PluginConfig::new(keys).ok_or(NetworkError::BadType(position)));
        let listed = keys.get("cniVersions").and_then(Value::as_array).into_iter().flatten();
        // Version 0.4.0 spells these switches as strings.
        let switch = |key| keys.get(key).is_some_and(|value| value == true || value == "true");
        Ok(Self {
            name,
            version: listed.chain(keys.get("cniVersion")).filter_map(|text| Version::parse(text.as_str()?)).max(),
            disable_check: switch("disableCheck"),
            disable_gc: switch("disableGC"),
            first: plugins.next().ok_or(NetworkError::NoPlugins)??,
            chained: plugins.collect::<Result<_, _>>()?,
        })
    }

    pub fn plugins(&self) -> impl DoubleEndedIterator<Item = &PluginConfig> {
        std::iter::once(&self.first).chain(&self.chained)
    }

    /// Every string value, at any depth. The paths and servers that a plugin uses are among them.
    pub fn strings(&self) -> Vec<&str> {
        let mut pending: Vec<&Value> = self.plugins().flat_map(|plugin| plugin.keys.values()).collect();
        let mut strings = Vec::new();
        while let Some(value) = pending.pop() {
            match value {
                Value::String(text) => strings.push(text.as_str()),
                Value::Array(items) => pending.extend(items),
                Value::Object(keys) => pending.extend(keys.values()),
                _ => {}
            }
        }
        strings
    }
}

impl PluginConfig {
    fn new(keys: &Map<String, Value>) -> Option<Self> {
        Some(Self { binary: binary_name(keys.get("type")?)?, keys: keys.clone() })
    }

    /// The IPAM delegate, which is given the whole of this plugin's configuration.
    pub fn ipam(&self) -> Option<Self> {
        Some(Self { binary: binary_name(self.keys.get("ipam")?.get("type")?)?, keys: self.keys.clone() })
    }
}

fn binary_name(kind: &Value) -> Option<String> {
    kind.as_str().filter(|name| !name.is_empty() && !name.contains(['/', '\\', '\0'])).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_and_crlf_change_nothing() {
        let clean = Network::parse(br#"{"name":"n","type":"ptp"}"#).unwrap();
        assert_eq!(Network::parse(b"\xef\xbb\xbf{\"name\":\"n\",\r\n\"type\":\"ptp\"}\r\n").unwrap(), clean);
    }

    #[test]
    fn a_list_keeps_its_order_and_takes_the_newest_known_version() {
        let text = br#"{"name":"n","cniVersion":"0.4.0","cniVersions":["1.0.0","9.0.0"],"disableCheck":"true",
            "plugins":[{"type":"a"},{"type":"b"}]}"#;
        let network = Network::parse(text).unwrap();
        assert_eq!(network.plugins().map(|plugin| &plugin.binary).collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!((network.version, network.disable_check, network.disable_gc), (Some(Version::V1_0_0), true, false));
    }

    #[test]
    fn each_kind_of_bad_file_gets_its_own_message() {
        let cases: [(&[u8], &str); 7] = [
            (b"", "not a JSON object"),
            (b"[]", "not a JSON object"),
            (b"\xff\xfe{\0}\0", "UTF-16"),
            (br#"{"type":"ptp"}"#, "\"name\""),
            (br#"{"name":"n","plugins":[]}"#, "one or more"),
            (br#"{"name":"n","plugins":[{"type":"a"},{}]}"#, "plugin 2"),
            (br#"{"name":"n","type":"../ptp"}"#, "no folder"),
        ];
        for (text, message) in cases {
            let error = Network::parse(text).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
