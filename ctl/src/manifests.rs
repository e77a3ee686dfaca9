//! Reads what `-f` names, as kubectl does: files, folders or standard input, in YAML or JSON, with Lists opened.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Error, Result};

const LARGEST_MIB: u64 = 64;

#[derive(Debug)]
pub struct Manifest {
    /// The file, for messages.
    pub origin: String,
    pub object: Value,
}

impl Manifest {
    pub fn api_version(&self) -> &str {
        self.object["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    /// `FILE: KIND "NAME"`
    pub fn describe(&self) -> String {
        let name = self.object["metadata"]["name"].as_str().map(|name| format!(" {name:?}")).unwrap_or_default();
        format!("{}: {}{name}", self.origin, self.kind())
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Error::Input(format!("{}: {problem}", self.describe()))
    }
}

pub fn read(paths: &[PathBuf]) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in paths {
        for file in files_at(path).map_err(|error| Error::Input(format!("{}: {error}", path.display())))? {
            let origin = if file == Path::new("-") { "standard input".to_owned() } else { file.display().to_string() };
            let objects = load(&file).map_err(|error| error.to_string()).and_then(|bytes| parse(&bytes));
            let objects = objects.map_err(|problem| Error::Input(format!("{origin}: {problem}")))?;
            manifests.extend(objects.into_iter().map(|object| Manifest { origin: origin.clone(), object }));
        }
    }
    Ok(manifests)
}

fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if path == Path::new("-") || !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.is_file() && file.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|it| end == *it))
    });
    files.sort();
    Ok(files)
}

fn load(file: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
    let mut bytes = Vec::new();
    if source.take(LARGEST_MIB << 20).read_to_end(&mut bytes)? as u64 == LARGEST_MIB << 20 {
        return Err(io::Error::other(format!("it is larger than {LARGEST_MIB} MiB; split it")));
    }
    Ok(bytes)
}

fn parse(bytes: &[u8]) -> Result<Vec<Value>, String> {
    let text = decode(bytes).ok_or("it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8")?;
    // Files that were joined with `cat` have a mark each.
    let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    // A row of JSON objects, as jq prints them, is not YAML.
    let documents = match serde_json::Deserializer::from_str(&text).into_iter().collect() {
        Ok(documents) => documents,
        // The parser would quote the lines around a fault, and a Secret may be among the objects.
        Err(_) => serde_saphyr::from_str_multiple::<Value, Vec<_>>(&text)
            .map_err(|error| format!("it is not valid YAML or JSON: {}", error.without_snippet()))?,
    };
    let mut objects = Vec::new();
    for (index, document) in documents.into_iter().filter(|document: &Value| !document.is_null()).enumerate() {
        open(document, &mut objects).map_err(|problem| format!("document {} {problem}", index + 1))?;
    }
    Ok(objects)
}

/// Windows PowerShell redirects output as UTF-16.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes.to_vec()).ok().filter(|text| !text.contains('\0')),
    };
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

fn open(mut object: Value, into: &mut Vec<Value>) -> Result<(), &'static str> {
    // The first calicoctl printed a bare list.
    if let Value::Array(objects) = object {
        return objects.into_iter().try_for_each(|object| open(object, into));
    }
    let (Some(version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
        return Err("holds something that is no Kubernetes object; each needs apiVersion and kind");
    };
    let Some(item_kind) = kind.strip_suffix("List").filter(|_| object.get("items").is_some()) else {
        into.push(object);
        return Ok(());
    };
    // The API leaves both out of the items of a typed list.
    let inherited = [("apiVersion", version.to_owned()), ("kind", item_kind.to_owned())];
    let is_typed = !item_kind.is_empty();
    let items: Option<Vec<Value>> =
        serde_json::from_value(object["items"].take()).or(Err("has items that are no list"))?;
    for mut item in items.into_iter().flatten() {
        if let Some(fields) = item.as_object_mut().filter(|_| is_typed) {
            for (key, value) in inherited.clone() {
                fields.entry(key).or_insert(value.into());
            }
        }
        open(item, into)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TWO: &str = "# Two.\n---\napiVersion: v1\nkind: A\n---\n# Nothing.\n---\napiVersion: v1\nkind: B\n---\n";

    #[test]
    fn every_way_to_save_two_objects_gives_the_same_two() {
        let [a, b] = ["A", "B"].map(|kind| json!({"apiVersion": "v1", "kind": kind}));
        let list = |kind, items| json!({"apiVersion": "v1", "kind": kind, "items": items});
        let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{TWO}").encode_utf16().flat_map(bytes).collect();
        let forms: [Vec<u8>; 8] = [
            TWO.into(),
            format!("\u{feff}{}", TWO.replace('\n', "\r\n")).into(),
            format!("\u{feff}---\n{a}\n\u{feff}---\n{b}\n").into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            format!("{a:#}\n{b:#}\n").into(),
            list("List", json!([a, list("List", json!([b])), list("List", json!(null))])).to_string().into(),
            format!("{}\n---\n{b}", list("AList", json!([{}]))).into(),
        ];
        for form in forms {
            assert_eq!(parse(&form), Ok(vec![a.clone(), b.clone()]), "{}", String::from_utf8_lossy(&form));
        }
    }

    #[test]
    fn what_is_no_manifest_is_refused_with_its_place() {
        let cases: [(&[u8], &str); 6] = [
            (b"apiVersion: v1\nkind: A\n---\nkind: B\n", "document 2"),
            (b"- 1\n", "document 1"),
            (b"apiVersion: v1\nkind: List\nitems: [3]\n", "no Kubernetes object"),
            (b"apiVersion: v1\nkind: A\nkind: B\n", "line 3"),
            (b"kind: \xe9\n", "UTF-8"),
            (b"\xff\xfek", "UTF-8"),
        ];
        for (text, mention) in cases {
            let problem = parse(text).unwrap_err();
            assert!(problem.contains(mention) && !problem.contains("kind: A"), "{problem}");
        }
    }
}
