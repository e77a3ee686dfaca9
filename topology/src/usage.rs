//! How full each pool is.

use ipnetwork::IpNetwork;
use tortie_ipam::{Family, covers};

const WARN_ABOVE: f64 = 0.9;

#[derive(Debug, PartialEq)]
pub struct Usage {
    pub pool: String,
    pub size: f64,
    pub used: f64,
    pub unclaimed_blocks: f64,
}

impl Usage {
    /// `blocks` are any blocks, each with how many of its addresses are taken.
    pub fn of(pool: &str, cidr: IpNetwork, block_size: u8, blocks: impl Iterator<Item = (IpNetwork, usize)>) -> Self {
        let (mut used, mut claimed) = (0.0, 0.0);
        for (block, in_use) in blocks.filter(|(block, _)| covers(cidr, *block)) {
            used += in_use as f64;
            claimed += Self::size_of(block);
        }
        Self::of_totals(pool, cidr, block_size, used, claimed)
    }

    /// `claimed` is how many of its addresses lie in blocks.
    pub fn of_totals(pool: &str, cidr: IpNetwork, block_size: u8, used: f64, claimed: f64) -> Self {
        let (size, block) = (Self::size_of(cidr), 2_f64.powi(i32::from(Family::of(cidr.ip()).bits() - block_size)));
        let unclaimed_blocks = ((size - claimed) / block).floor().max(0.0);
        Self { pool: pool.to_owned(), size, used, unclaimed_blocks }
    }

    pub fn size_of(cidr: IpNetwork) -> f64 {
        2_f64.powi(i32::from(Family::of(cidr.ip()).bits() - cidr.prefix()))
    }

    pub fn is_nearly_full(&self) -> bool {
        self.used > WARN_ABOVE * self.size
    }

    pub fn warning(&self) -> String {
        let Self { pool, size, used, .. } = self;
        let percent = (100.0 * used / size).floor();
        format!(
            "pool {pool:?} is {percent}% full, with {used} of {size} addresses taken; add a pool before it runs out"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_counts_its_own_blocks_of_any_size() {
        let blocks = [("10.0.0.0/26", 5), ("10.0.0.64/28", 2), ("10.0.1.0/26", 9), ("fd00::/122", 1)];
        let of = |cidr: &str, size| {
            Usage::of("a", cidr.parse().unwrap(), size, blocks.iter().map(|(cidr, n)| (cidr.parse().unwrap(), *n)))
        };
        assert_eq!(of("10.0.0.0/24", 26), Usage { pool: "a".into(), size: 256.0, used: 7.0, unclaimed_blocks: 2.0 });
        assert_eq!((of("::/0", 122).size, of("::/0", 122).used), (2_f64.powi(128), 1.0));
    }
}
