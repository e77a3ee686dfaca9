use std::net::Ipv6Addr;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tortie_ipam::Family;

/// The MAC of a VXLAN device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Refuses what no device can have. To VXLAN, all zeros means "every unknown MAC".
    pub fn parse(text: &str) -> Option<Self> {
        let bytes: Option<Vec<u8>> =
            text.trim().split([':', '-']).map(|part| u8::from_str_radix(part, 16).ok()).collect();
        bytes?.try_into().ok().filter(|mac: &[u8; 6]| mac[0] & 1 == 0 && *mac != [0; 6]).map(Self)
    }

    /// What Calico's nodes expect of a node that publishes none.
    pub fn derived(node: &str, family: Family) -> Self {
        let suffix = if family == Family::V4 { "" } else { "-v6" };
        let mut mac = [0x66; 6];
        mac[1..]
            .copy_from_slice(&digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{node}{suffix}").as_bytes()).as_ref()[..5]);
        Self(mac)
    }

    pub fn link_local(self) -> Ipv6Addr {
        let [a, b, c, d, e, f] = self.0;
        [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derived_mac_is_the_one_that_calico_computes() {
        assert_eq!(Some(Mac::derived("node1", Family::V4)), Mac::parse("66:f9:37:c3:7e:94"));
        assert_eq!(Some(Mac::derived("node1", Family::V6)), Mac::parse("66:0f:35:f2:60:df"));
        assert_eq!(Some(Mac::derived("worker-2.example.com", Family::V4)), Mac::parse("66-DC-72-3E-44-45"));
    }

    #[test]
    fn a_mac_that_no_device_can_have_is_refused() {
        for text in ["", "00:00:00:00:00:00", "01:00:5e:00:00:01", "66:f9:37", "66:f9:37:c3:7e:zz"] {
            assert_eq!(Mac::parse(text), None, "{text}");
        }
    }
}
