//! Reading JSON as people write it: any case, a list as a comma-separated string, `"true"` for `true`.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::error::{Error, Result};

pub const MAX_BYTES: u64 = 1 << 20;

/// A network config, parsed as JSON and no further.
#[derive(Clone, Debug, Default)]
pub struct Document(pub Map<String, Value>);

impl Document {
    pub fn read(input: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        input.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(Error::io("read", Path::new("standard input")))?;
        let refuse = |problem: &str| Err(Error::Decode(format!("the network config {problem}")));
        if bytes.len() as u64 > MAX_BYTES {
            return refuse("is over 1 MiB; make it smaller");
        }
        if bytes.iter().take(4).any(|byte| *byte == 0) {
            return refuse("looks like UTF-16; save it as UTF-8");
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        match serde_json::from_slice(bytes) {
            Ok(Value::Object(map)) => Ok(Self(map)),
            Ok(_) => refuse("is not a JSON object; start it with {"),
            Err(_) if bytes.trim_ascii().is_empty() => refuse("is empty; pass it on standard input"),
            Err(error) => refuse(&format!("is not valid JSON: {error}; correct it there")),
        }
    }

    pub fn root(&self) -> Section<'_> {
        Section { path: String::new(), maps: vec![&self.0] }
    }
}

/// One object of a config. Errors name the key, and quote no value that might be a secret.
#[derive(Clone, Debug)]
pub struct Section<'a> {
    path: String,
    /// The object, and any that its keys may also stand in. Empty if the object is absent.
    maps: Vec<&'a Map<String, Value>>,
}

impl<'a> Section<'a> {
    /// Lets keys that this section lacks be found in another.
    pub fn or(mut self, other: &Self) -> Self {
        self.maps.extend(&other.maps);
        self
    }

    pub fn invalid(&self, key: &str, problem: impl AsRef<str>) -> Error {
        Error::Config(format!("{}{key} {}", self.path, problem.as_ref()))
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.maps.first().copied().into_iter().flat_map(|map| map.keys().map(String::as_str))
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn value(&self, key: &str) -> Result<Option<&'a Value>> {
        let is_set = |value: &Value| !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty());
        for map in &self.maps {
            let mut spellings =
                map.iter().filter(|(name, value)| name.trim().eq_ignore_ascii_case(key) && is_set(value));
            let Some((first, value)) = spellings.next() else { continue };
            return match spellings.find(|(_, other)| *other != value) {
                Some((second, _)) => {
                    Err(self.invalid(key, format!("is set as both {first:?} and {second:?}; keep one")))
                }
                None => Ok(Some(value)),
            };
        }
        Ok(None)
    }

    fn read<T>(&self, key: &str, expected: &str, convert: impl FnOnce(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let wrong = || self.invalid(key, format!("must be {expected}; correct it"));
        self.value(key)?.map(|value| convert(value).ok_or_else(wrong)).transpose()
    }

    pub fn text(&self, key: &str) -> Result<Option<String>> {
        self.read(key, "a string", |value| Some(value.as_str()?.trim().to_owned()))
    }

    /// Text whose spaces may matter.
    pub fn verbatim(&self, key: &str) -> Result<Option<&'a str>> {
        self.read(key, "a string", Value::as_str)
    }

    pub fn file(&self, key: &str) -> Result<Option<PathBuf>> {
        Ok(self.text(key)?.map(PathBuf::from))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.read(key, "true or false", |value| {
            value.as_bool().or_else(|| value.as_str()?.trim().to_ascii_lowercase().parse().ok())
        })
    }

    pub fn is_on(&self, key: &str) -> Result<bool> {
        Ok(self.flag(key)?.unwrap_or(false))
    }

    pub fn integer(&self, key: &str) -> Result<Option<i64>> {
        self.read(key, "a whole number", |value| {
            let whole = || value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i64);
            value.as_i64().or_else(whole).or_else(|| value.as_str()?.trim().parse().ok())
        })
    }

    /// A number from `least` to `most`, where 0 means absent.
    pub fn number(&self, key: &str, least: u32, most: u32) -> Result<Option<u32>> {
        let check = |number: i64| {
            let valid = u32::try_from(number).ok().filter(|number| (least..=most).contains(number));
            valid.ok_or_else(|| self.invalid(key, format!("is {number}; set it between {least} and {most}")))
        };
        self.integer(key)?.filter(|number| *number != 0).map(check).transpose()
    }

    pub fn list(&self, key: &str) -> Result<Vec<String>> {
        let texts = self.read(key, "a list of strings", |value| match value {
            Value::Array(items) => items.iter().map(Value::as_str).collect(),
            other => Some(other.as_str()?.split(',').collect::<Vec<&str>>()),
        })?;
        Ok(texts.into_iter().flatten().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned).collect())
    }

    pub fn array(&self, key: &str) -> Result<&'a [Value]> {
        Ok(self.read(key, "a list", Value::as_array)?.map_or(&[], Vec::as_slice))
    }

    pub fn section(&self, key: &str) -> Result<Self> {
        let map = self.read(key, "an object", Value::as_object)?;
        Ok(Self { path: format!("{}{key}.", self.path), maps: map.into_iter().collect() })
    }

    /// An element of one of this section's lists, known as `name`.
    pub fn element(&self, name: &str, value: &'a Value) -> Result<Self> {
        let map = value.as_object().ok_or_else(|| self.invalid(name, "must be an object; correct it"))?;
        Ok(Self { path: format!("{}{name}.", self.path), maps: vec![map] })
    }
}

/// Reads a small file that someone may have typed, without its byte-order mark and outer white space.
pub fn read_text_file(path: &Path) -> std::io::Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)?.take(MAX_BYTES).read_to_string(&mut text)?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
