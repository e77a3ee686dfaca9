//! Names that end up in paths, keys and the kernel, checked once at the door.

use tortie_attachments::Attachment;

use super::Variables;
use crate::error::{Error, Result};

const MAX_NAME_LENGTH: usize = 255;

pub fn attachment_in(network: &str, variables: Variables<'_>) -> Result<Attachment> {
    let container_id = variables("CNI_CONTAINERID").unwrap_or_default();
    check_name(&container_id).map_err(|rule| Error::Environment(format!("CNI_CONTAINERID {rule}")))?;
    let interface = variables("CNI_IFNAME").unwrap_or_default();
    // The kernel would expand `%d`.
    let plain = interface.bytes().all(|byte| byte.is_ascii_graphic() && !b"/:%".contains(&byte));
    if !plain || !(1..libc::IFNAMSIZ).contains(&interface.len()) || matches!(interface.as_str(), "." | "..") {
        return Err(Error::Environment(format!(
            "CNI_IFNAME {interface:?} cannot name an interface; use 1 to 15 ASCII characters, without spaces, /, : or %"
        )));
    }
    Ok(Attachment { network: network.to_owned(), container_id, interface })
}

/// The spec's rule for network names and container ids.
pub fn check_name(name: &str) -> Result<(), String> {
    if name.len() > MAX_NAME_LENGTH {
        return Err(format!("is {} bytes long; use at most {MAX_NAME_LENGTH}", name.len()));
    }
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)) {
        return Ok(());
    }
    Err(format!("{name:?} is not valid; start with a letter or digit, and go on with those or _ . -"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for name in ["", "..", "a/b", "a:b", "a b", "-a", &"a".repeat(256)] {
            assert!(check_name(name).is_err(), "{name}");
        }
        assert_eq!(check_name("k8s-pod_network.1"), Ok(()));
    }
}
