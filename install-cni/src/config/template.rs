//! Fills in placeholders so that a value can never change the JSON around it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::path::Path;

use serde_json::Value;

use super::{Brand, ConfigError};
use crate::error::{Error, FileContext};
use crate::settings::{clean, variable};

/// The plugin's own limit for a config.
const MAX_BYTES: u64 = 1 << 20;

/// Values by placeholder name, without the underscores.
pub type Values = BTreeMap<&'static str, String>;

pub struct Template(String);

impl Template {
    pub fn load() -> Result<Self, Error> {
        if let Some(path) = variable("CNI_NETWORK_CONFIG_FILE") {
            return Self::read(Path::new(&path));
        }
        Ok(variable("CNI_NETWORK_CONFIG").map_or_else(|| Self::built_in(brand_of_command()), Self))
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.doing("read the config template", path)? as u64 > MAX_BYTES {
            return Err(ConfigError::TooLarge.into());
        }
        // Leading blank lines stay, so that an error's line number is the file's.
        let text = String::from_utf8(bytes).map_err(|_| ConfigError::NotText)?;
        Ok(Self(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")))
    }

    fn built_in(brand: Brand) -> Self {
        Self(include_str!("default.conflist.in").replace("@BRAND@", brand.name()))
    }

    pub fn uses(&self, placeholder: &str) -> bool {
        self.0.contains(&format!("__{placeholder}__"))
    }

    /// Words that look like placeholders and are not.
    pub fn unknown<'a>(&'a self, values: &'a Values) -> impl Iterator<Item = &'a str> {
        let words = self.0.split(|c: char| !(c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_'));
        let marked = words.filter(|word| word.len() > 4 && word.starts_with("__") && word.ends_with("__"));
        marked.filter(|word| placeholder_at(word, values).is_none())
    }

    /// One pass, so that a value which looks like a placeholder is not replaced in turn.
    pub fn render(&self, values: &Values) -> Result<String, ConfigError> {
        let (mut rest, mut rendered) = (self.0.trim_end(), String::new());
        let (mut quoted, mut escaped) = (false, false);
        while let Some(character) = rest.chars().next() {
            if !escaped && let Some((name, value)) = placeholder_at(rest, values) {
                let text = if quoted { in_string(value, &rendered) } else { bare(name, value)? };
                rendered += &text;
                rest = &rest[name.len() + 4..];
                continue;
            }
            quoted ^= character == '"' && !escaped;
            escaped = quoted && !escaped && character == '\\';
            rendered.push(character);
            rest = &rest[character.len_utf8()..];
        }
        Ok(rendered + "\n")
    }
}

/// Calico's manifests call us by its installer's names, and expect its plugin when they give no template.
fn brand_of_command() -> Brand {
    let command = std::env::args_os().next().unwrap_or_default();
    match Path::new(&command).file_name().and_then(|name| name.to_str()) {
        Some("install" | "install-cni.sh") => Brand::Calico,
        _ => Brand::Tortie,
    }
}

fn placeholder_at<'a>(text: &str, values: &'a Values) -> Option<(&'a str, &'a str)> {
    let (name, _) = text.strip_prefix("__")?.split_once("__")?;
    values.get_key_value(name).map(|(name, value)| (*name, value.as_str()))
}

fn in_string(value: &str, before: &str) -> String {
    if before.ends_with("://") && value.parse::<Ipv6Addr>().is_ok() {
        return format!("[{value}]");
    }
    let quoted = Value::from(value).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn bare(name: &str, value: &str) -> Result<String, ConfigError> {
    match serde_json::from_str(clean(value)) {
        Ok(scalar @ (Value::Number(_) | Value::Bool(_))) => Ok(scalar.to_string()),
        _ => Err(ConfigError::NotBare(name.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn render(template: &str, value: &str) -> Result<Value, ConfigError> {
        let values = Values::from([("A", value.to_owned()), ("B_C", "b".to_owned())]);
        Template(template.to_owned()).render(&values).map(|text| serde_json::from_str(&text).unwrap())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_value_comes_back_out_of_the_json_unchanged(value in r#"(["\\\n\x00{},:]|__B_C__|\PC){0,20}"#) {
            let rendered = render(r#"{"q\"\\": "<__A__>", "b": "__B_C__"}"#, &value).unwrap();
            prop_assert_eq!(rendered, json!({"q\"\\": format!("<{value}>"), "b": "b"}));
        }
    }

    #[test]
    fn outside_quotes_only_a_number_or_a_boolean_is_let_in() {
        assert_eq!(render(r#"{"mtu": __A__}"#, "1440"), Ok(json!({"mtu": 1440})));
        assert_eq!(render(r#"{"on": __A__}"#, "true"), Ok(json!({"on": true})));
        for bad in [r#"0, "type": "other""#, "{}", "big", ""] {
            assert_eq!(render(r#"{"mtu": __A__}"#, bad), Err(ConfigError::NotBare("A".into())));
        }
    }

    #[test]
    fn an_ipv6_host_gets_brackets_only_where_a_url_lacks_them() {
        let rendered = render(r#"["https://__A__:443", "https://[__A__]:443", "__A__"]"#, "fd00::1");
        assert_eq!(rendered, Ok(json!(["https://[fd00::1]:443", "https://[fd00::1]:443", "fd00::1"])));
    }

    #[test]
    fn an_unknown_placeholder_stays_and_is_named() {
        let template = r#"["__TYPO__", "__A____B_C__"]"#;
        assert_eq!(render(template, "a"), Ok(json!(["__TYPO__", "ab"])));
        let values = Values::from([("A", String::new())]);
        assert_eq!(Template(template.into()).unknown(&values).collect::<Vec<_>>(), ["__TYPO__"]);
    }
}
