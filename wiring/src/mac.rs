use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

/// A MAC address that an interface can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Chosen here, not by the kernel, so that the endpoint can be published while the interface is made.
    pub fn random() -> Self {
        let [first, b, c, d, e, f, ..] = uuid::Uuid::new_v4().into_bytes();
        Self([first & 0xfe | 0x02, b, c, d, e, f])
    }

    pub fn link_local(self) -> Ipv6Addr {
        let [a, b, c, d, e, f] = self.0;
        [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
    }
}

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let groups: Vec<&str> = text.trim().split([':', '-', '.']).collect();
        let even = groups.iter().all(|group| group.len() * groups.len() == 12);
        let bytes = data_encoding::HEXLOWER_PERMISSIVE.decode(groups.concat().as_bytes()).ok().filter(|_| even);
        match bytes.and_then(|bytes| <[u8; 6]>::try_from(bytes).ok()) {
            Some(bytes) if bytes[0] & 1 == 0 && bytes != [0; 6] => Ok(Self(bytes)),
            _ => Err(format!("{text:?} is not a unicast MAC address; write it like 02:42:0a:30:03:09")),
        }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_may_be_spelt_in_any_usual_way_but_must_be_unicast() {
        for text in ["02:42:0A:30:03:09", " 02-42-0a-30-03-09\n", "0242.0a30.0309"] {
            assert_eq!(text.parse::<Mac>().unwrap().to_string(), "02:42:0a:30:03:09");
        }
        for text in
            ["", "01:00:5e:00:00:01", "00:00:00:00:00:00", "02:42:0a:30:03", "0:242:0a:30:03:09", "é2:42:0a:30:03"]
        {
            assert!(text.parse::<Mac>().is_err(), "{text}");
        }
    }
}
