use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tortie_ipam::Family;
use tortie_wiring::Mac;

/// The VXLAN MAC that Calico's nodes expect of a node that publishes none.
pub fn derived_mac(node: &str, family: Family) -> Mac {
    let suffix = if family == Family::V4 { "" } else { "-v6" };
    let mut mac = [0x66; 6];
    mac[1..].copy_from_slice(&digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{node}{suffix}").as_bytes()).as_ref()[..5]);
    Mac(mac)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derived_mac_is_the_one_that_calico_computes() {
        assert_eq!(derived_mac("node1", Family::V4).to_string(), "66:f9:37:c3:7e:94");
        assert_eq!(derived_mac("node1", Family::V6).to_string(), "66:0f:35:f2:60:df");
        assert_eq!(derived_mac("worker-2.example.com", Family::V4).to_string(), "66:dc:72:3e:44:45");
    }
}
