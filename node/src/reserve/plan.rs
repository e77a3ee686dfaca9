//! How much to keep of each pool. Pure.

use std::net::IpAddr;

use tortie_topology::Usage;

/// The reserve grows only while the pool is under this share. Between it and being nearly full, nothing changes.
const GROW_BELOW: f64 = 0.8;
/// An idle node keeps no more than this share of the pool's free addresses.
const SHARE_OF_FREE: f64 = 1.0 / 16.0;
/// With fewer of the pool's blocks unclaimed, one is claimed only for pods that are waiting.
const AMPLE_BLOCKS: f64 = 0.25;

/// What is kept of one pool or range.
#[derive(Clone, Debug, Default)]
pub struct Shelf {
    /// The oldest first.
    pub stock: Vec<IpAddr>,
    /// Pods that are about to start.
    pub demand: usize,
    /// No ADD has asked for it yet.
    pub is_guess: bool,
    /// An ADD has lately found nothing here but reserves.
    pub is_withheld: bool,
    /// Free in the node's own blocks.
    pub own_free: usize,
    pub room: Room,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    size: f64,
    used: f64,
    is_nearly_full: bool,
    unclaimed_share: f64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Refill {
    pub count: usize,
    pub may_claim: bool,
}

impl Room {
    /// `usable` is how much of the pool may be used. A pod CIDR has no pool, and is all the node's own.
    pub fn of(pool: Option<(&Usage, f64)>, usable: f64) -> Self {
        let Some((usage, block_size)) = pool else {
            return Self { size: usable, used: 0.0, is_nearly_full: false, unclaimed_share: 1.0 };
        };
        Self {
            size: usage.size.min(usage.used + usable),
            used: usage.used,
            is_nearly_full: usage.is_nearly_full(),
            unclaimed_share: usage.unclaimed_blocks * block_size / usage.size,
        }
    }

    pub fn has_unclaimed_blocks(self) -> bool {
        self.unclaimed_share > 0.0
    }
}

impl Shelf {
    fn base(&self, size: usize) -> usize {
        let free = self.room.size - self.room.used + self.stock.len() as f64;
        size.min((free * SHARE_OF_FREE) as usize)
    }

    fn is_closed(&self) -> bool {
        self.is_withheld || self.room.is_nearly_full
    }

    /// The addresses to keep. While pods come and go, a surplus will soon be used.
    pub fn kept(&self, size: usize, is_idle: bool) -> &[IpAddr] {
        let most = match () {
            () if self.is_closed() => 0,
            () if is_idle => self.base(size) * 3 / 2 + self.demand,
            () => usize::MAX,
        };
        &self.stock[..most.min(self.stock.len())]
    }

    /// Waiting until half of the base is gone makes for fewer writes.
    pub fn refill(&self, size: usize) -> Option<Refill> {
        let (base, have) = (self.base(size), self.stock.len());
        let allowed = (self.room.size * GROW_BELOW - self.room.used) as usize;
        let count = (base + self.demand).saturating_sub(have).min(allowed);
        let is_worth_a_block = have < self.demand || (!self.is_guess && self.room.unclaimed_share > AMPLE_BLOCKS);
        let may_claim = is_worth_a_block && self.room.has_unclaimed_blocks();
        let is_due = !self.is_closed() && have < base.div_ceil(2) + self.demand && count > 0;
        (is_due && (self.own_free > 0 || may_claim)).then_some(Refill { count, may_claim })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shelf(stock: usize, demand: usize, (size, used, unclaimed_blocks): (f64, f64, f64)) -> Shelf {
        let room = Room::of(Some((&Usage { pool: String::new(), size, used, unclaimed_blocks }, 64.0)), size);
        Shelf { stock: vec![IpAddr::from([0; 4]); stock], demand, own_free: 10, room, ..Shelf::default() }
    }

    const ROOMY: (f64, f64, f64) = (65536.0, 100.0, 1000.0);

    #[test]
    fn the_reserve_is_refilled_at_half_and_covers_the_pods_that_wait() {
        let count = |stock, demand| shelf(stock, demand, ROOMY).refill(16).map(|it| it.count);
        assert_eq!([count(0, 0), count(7, 0), count(8, 0), count(16, 110)], [Some(16), Some(9), None, Some(110)]);
    }

    #[test]
    fn a_surplus_goes_back_once_the_node_is_idle_and_everything_once_the_pool_is_low() {
        assert_eq!([false, true].map(|is_idle| shelf(100, 2, ROOMY).kept(16, is_idle).len()), [100, 26]);
        for closed in [shelf(9, 5, (256.0, 231.0, 0.0)), Shelf { is_withheld: true, ..shelf(9, 5, ROOMY) }] {
            assert_eq!((closed.kept(16, false).len(), closed.refill(16)), (0, None));
        }
    }

    #[test]
    fn scarce_blocks_and_guessed_pools_are_claimed_only_for_pods_that_wait() {
        let scarce = (65536.0, 30000.0, 50.0);
        let claims = |shelf: Shelf| Shelf { own_free: 0, ..shelf }.refill(16).is_some_and(|it| it.may_claim);
        assert!(claims(shelf(0, 0, ROOMY)) && claims(shelf(0, 1, scarce)) && !claims(shelf(0, 0, scarce)));
        assert!(!claims(Shelf { is_guess: true, ..shelf(0, 0, ROOMY) }));
        assert!(claims(Shelf { is_guess: true, ..shelf(0, 1, ROOMY) }));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_a_refill_takes_is_kept_and_ends_the_refilling(
            bits in 2..17, share in 0.0..1.0_f64, stock in 0..40_usize, demand in 0..200_usize, size in 1..64_usize,
        ) {
            let pool = 2_f64.powi(bits);
            let used = (pool * share).floor().max(stock as f64);
            if let Some(Refill { count, .. }) = shelf(stock, demand, (pool, used, 1.0)).refill(size) {
                let after = shelf(stock + count, demand, (pool, used + count as f64, 1.0));
                prop_assert_eq!((after.kept(size, true).len(), after.refill(size)), (stock + count, None));
            }
        }
    }
}
