//! Entry points for the fuzzers. Each takes any bytes, and must neither panic nor hang.

use std::hint::black_box;

use tortie_bookkeeping::ANNOTATION_PREFIX as PREFIX;
use tortie_datastore::model::Labels;

use crate::addressing;
use crate::annotations::Wishes;
use crate::cni::{CniArgs, Version};
use crate::config::{self, Basics, Config, Document, Features, LogSettings, Requested};
use crate::error::Error;
use crate::persona::Persona;

/// Returns whether the config is one that `tortie` accepts.
pub fn config(bytes: &[u8]) -> bool {
    let Ok(document) = Document::read(bytes) else { return false };
    black_box(LogSettings::parse(&document));
    black_box(config::valid_attachments(&document, "pods").is_ok());
    black_box(config::port_mappings(&document, Persona::named("tortie"), false).is_ok());
    if let Ok(Some(result)) = config::previous_result(&document) {
        black_box(Version::ALL.map(|version| result.clone().followed_by(result.clone()).render(version)));
    }
    let accepted = ["tortie", "tortie-ipam", "calico"].map(|name| {
        let basics = Basics::parse(&document, Persona::named(name), &|_| None)?;
        let config = Config::parse(&document, &basics, &|_| None)?;
        let sets = addressing::range_sets(&config.ipam, |_| Err(Error::Config(String::new())))?;
        let requested = Requested::parse(&document, &CniArgs::default())?;
        black_box(addressing::pod_routes(&requested.addresses, &config.ipam.routes, false));
        addressing::demands(&config.ipam, &sets, &Wishes::default(), &requested.addresses)
    });
    accepted[0].is_ok()
}

/// Returns whether the text is a usable `CNI_ARGS`.
pub fn cni_args(bytes: &[u8]) -> bool {
    let (args, fault) = CniArgs::parse(&String::from_utf8_lossy(bytes));
    Requested::parse(&Document::default(), &args).is_ok() && fault.is_none()
}

/// Takes lines of `name=value`, and returns whether they are usable annotations.
pub fn annotations(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let labels: Labels = pairs.map(|(name, value)| (format!("{PREFIX}{name}"), value.to_owned())).collect();
    Wishes::parse(&labels, &labels, Features { addresses_without_ipam: true, floating_ips: true }, true).is_ok()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    /// Each file is named for its verdict: `ok-*` or `refused-*`.
    fn replay(target: &str, accepts: fn(&[u8]) -> bool) {
        let files: Vec<_> =
            fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds").join(target)).unwrap().collect();
        assert!(!files.is_empty());
        for file in files.into_iter().map(Result::unwrap) {
            let expected = file.file_name().to_string_lossy().starts_with("ok-");
            assert_eq!(accepts(&fs::read(file.path()).unwrap()), expected, "{:?}", file.path());
        }
    }

    #[test]
    fn every_kept_input_gets_its_verdict() {
        replay("config", super::config);
        replay("cni_args", super::cni_args);
        replay("annotations", super::annotations);
        replay("selector", |bytes| String::from_utf8_lossy(bytes).parse::<tortie_ipam::Selector>().is_ok());
    }
}
