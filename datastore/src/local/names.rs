//! Keys as relative paths, and back.

use std::fmt::Write as _;

use percent_encoding::percent_decode_str;

use crate::layout::{self, Location};
use crate::{Key, Scope};

/// Leaves room under the 255 bytes of a file name for one more escaped character and the mark.
const PART_BYTES: usize = 240;
/// Ends a folder that holds the rest of a name too long for one file name.
const CONTINUED: &str = "%+/";
const EMPTY: &str = "%";

pub fn path_of(location: &Location) -> String {
    let mut path = location.folder.to_owned();
    for name in &location.names {
        path.push('/');
        escape(name, &mut path);
    }
    path
}

/// The object in the file at `path`, which lies under the scope's folder. A file that we would have named otherwise,
/// such as an editor's backup, holds none.
pub fn key_at(scope: &Scope, folder: &str, path: &str) -> Option<Key> {
    let below = path.strip_prefix(folder)?.strip_prefix('/')?.replace(CONTINUED, "");
    let names: Vec<String> = below.split('/').map(unescape).collect();
    layout::key_below(scope, &names).filter(|key| path_of(&Location::of_key(key)) == path)
}

fn escape(name: &str, path: &mut String) {
    if name.is_empty() {
        path.push_str(EMPTY);
    }
    let mut part_start = path.len();
    for character in name.chars() {
        if path.len() - part_start >= PART_BYTES {
            path.push_str(CONTINUED);
            part_start = path.len();
        }
        let hides_the_file = character == '.' && path.len() == part_start;
        if hides_the_file || character.is_control() || matches!(character, '/' | '%' | '~') {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(path, "%{byte:02X}");
            }
        } else {
            path.push(character);
        }
    }
}

fn unescape(name: &str) -> String {
    if name == EMPTY { String::new() } else { percent_decode_str(name).decode_utf8_lossy().into_owned() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_names_give_a_path_of_plain_file_names_that_leads_back_to_them(
            namespace in "[a.%+/~2F\\x00\\x{85}é]{0,6}",
            name in "[a.%+/~\\n\\x{85}网]{0,400}",
        ) {
            let key = Key::Endpoint { namespace, name };
            let path = path_of(&Location::of_key(&key));
            prop_assert!(path.split('/').all(|part| (1..=255).contains(&part.len()) && !part.starts_with('.')));
            prop_assert_eq!(key_at(&Scope::Endpoints, &path_of(&Location::of_scope(&Scope::Endpoints)), &path), Some(key));
        }
    }
}
