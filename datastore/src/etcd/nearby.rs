//! The blocks in a small part of the address space, which a few ranges of keys hold.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;

use etcd_client::GetOptions;
use futures_util::future::try_join_all;
use ipnetwork::IpNetwork;

use super::{EtcdBackend, keys};
use crate::{Error, Key, Scope};

/// A range with more is no cheaper than a list.
const MOST_KEYS: i64 = 1024;

impl EtcdBackend {
    pub(super) async fn read_blocks_in(&self, window: IpNetwork) -> Result<Option<Vec<IpNetwork>>, Error> {
        let Some(stems) = stems(window) else { return Ok(None) };
        let (path, all) = (keys::path_of(&Key::Block(window)), keys::prefix_of(&Scope::Blocks));
        let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let read = |stem: &String| {
            let options = GetOptions::new().with_prefix().with_keys_only().with_limit(MOST_KEYS);
            self.reads.get(&self.cluster, format!("{folder}/{stem}").into_bytes(), Some(options))
        };
        let replies = try_join_all(stems.iter().map(read)).await?;
        if replies.iter().any(|reply| reply.more()) {
            return Ok(None);
        }
        let pairs = replies.iter().flat_map(|reply| reply.kvs());
        let found = pairs.filter_map(|pair| match keys::key_of_pair(&Scope::Blocks, &all, pair)? {
            Key::Block(cidr) => Some(cidr).filter(|cidr| window.contains(cidr.ip())),
            _ => None,
        });
        Ok(Some(Vec::from_iter(found.collect::<BTreeSet<IpNetwork>>())))
    }
}

/// The name of each block that starts in the window begins with one of these.
fn stems(window: IpNetwork) -> Option<Vec<String>> {
    match window {
        IpNetwork::V4(window) if window.prefix() >= 20 => {
            let ([a, b, first, _], [_, _, last, _]) = (window.network().octets(), window.broadcast().octets());
            Some((first..=last).map(|c| format!("{a}.{b}.{c}.")).collect())
        }
        // Zeros are left out in the same way for every address whose last group is not zero.
        IpNetwork::V6(window) if window.prefix() >= 112 && window.ip().to_ipv4_mapped().is_none() => {
            let base = window.ip().to_bits() & !0xffff;
            let others = Ipv6Addr::from_bits(base + 1).to_string().strip_suffix('1')?.to_owned();
            Some(vec![format!("{}-", Ipv6Addr::from_bits(base)), others])
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    #[test]
    fn every_block_in_a_window_has_one_of_its_stems() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            // Mostly zeros, since those decide how an address is written.
            let groups = [(); 8].map(|()| if random.u8(..3) == 0 { random.u16(..) >> random.u8(..16) } else { 0 });
            for (address, prefix) in [(IpAddr::from(groups), 116), (random.u32(..).to_be_bytes().into(), 20)] {
                let window = IpNetwork::new(IpNetwork::new(address, prefix).unwrap().network(), prefix).unwrap();
                let name = format!("{address}-32");
                assert!(stems(window).is_none_or(|stems| stems.iter().any(|stem| name.starts_with(stem))), "{name}");
            }
        }
        assert_eq!(stems("10.1.16.0/23".parse().unwrap()).unwrap(), ["10.1.16.", "10.1.17."]);
        assert_eq!(stems("fd00:1::/116".parse().unwrap()).unwrap(), ["fd00:1::-", "fd00:1::"]);
        assert_eq!(stems("10.0.0.0/8".parse().unwrap()), None);
    }
}
