//! When each address was last freed on this node, for the cooldown.
//!
//! The file is a sparse table of times with a slot for each address of a /16. It cannot grow, needs no lock and is
//! never tidied. Addresses further apart may share a slot, which at worst makes one wait for the other.

use std::fs::File;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::StateDir;
use crate::dir::{options, with_parent};
use crate::error::Error;

const SLOT_BYTES: u64 = 8;

impl StateDir {
    fn freed_path(&self) -> PathBuf {
        self.root().join("freed")
    }

    /// A disk that refuses does not stop the release.
    pub fn mark_freed(&self, addresses: impl IntoIterator<Item = IpAddr>) {
        let (path, now) = (self.freed_path(), microseconds_now().to_le_bytes());
        let mark =
            |address| with_parent(&path, || options().write(true).open(&path))?.write_all_at(&now, offset(address));
        if let Err(error) = addresses.into_iter().try_for_each(mark) {
            log::warn!("a freed address gets no cooldown: {}", Error::io("write", &path)(error));
        }
    }

    /// When an address was freed, if that was within `cooldown`.
    pub fn cooling_since(&self, address: IpAddr, cooldown: Duration) -> Option<SystemTime> {
        let mut slot = [0; SLOT_BYTES as usize];
        File::open(self.freed_path()).ok()?.read_exact_at(&mut slot, offset(address)).ok()?;
        let freed = u64::from_le_bytes(slot);
        // After the clock is set back, a time in the future must not hold an address until it comes.
        let age = Duration::from_micros(microseconds_now().abs_diff(freed));
        (age < cooldown).then(|| UNIX_EPOCH + Duration::from_micros(freed))
    }
}

fn microseconds_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

/// Each /16 starts at another place, since pools tend to be used from the same end.
fn offset(address: IpAddr) -> u64 {
    let number = match address {
        IpAddr::V4(address) => u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits(),
    };
    let start = ((number >> 16).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835) >> 112) as u16;
    u64::from(start.wrapping_add(number as u16)) * SLOT_BYTES
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn no_two_addresses_of_a_slash_16_share_a_slot() {
        let offsets: BTreeSet<u64> =
            (0..=0xffff).map(|n| offset(Ipv4Addr::from_bits(0x0af4_0000 + n).into())).collect();
        assert_eq!((offsets.len(), offsets.last()), (1 << 16, Some(&(0xffff * SLOT_BYTES))));
    }

    #[test]
    fn only_the_freed_address_cools_down() {
        let scratch = tempfile::tempdir().unwrap();
        let (state, hour) = (StateDir::new(scratch.path()), Duration::from_hours(1));
        let cools = |address: &str, cooldown| state.cooling_since(address.parse().unwrap(), cooldown).is_some();
        assert!(!cools("10.0.0.2", hour));
        state.mark_freed(["10.0.0.2".parse().unwrap()]);
        assert!(cools("10.0.0.2", hour) && !cools("10.0.0.2", Duration::ZERO));
        assert!(!["10.0.0.1", "10.0.0.3", "10.1.0.2", "fd00::2"].iter().any(|other| cools(other, hour)));
    }
}
