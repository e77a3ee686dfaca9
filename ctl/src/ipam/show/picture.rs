//! Usage bars, and the map of a pool's blocks. Pure.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnetwork::IpNetwork;
use tortie_ipam::{covers, enclosing};

use super::usage::{BlockUse, size_of};
use crate::output::Tone;

const BAR_LENGTH: u128 = 20;
/// 64 cells a row, and at most 16 rows.
const COLUMN_BITS: u8 = 6;
const ROW_BITS: u8 = 4;
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
pub const LEGEND: &str = "· unclaimed  ▁ empty  ▄ in use  █ full  ! corrupt; rows with no block are left out";

/// `used` of `size` on a scale of 0 to `top`, which has its ends only for nothing and for all.
fn level(used: usize, size: u128, top: u128) -> usize {
    match used as u128 {
        0 => 0,
        used if used >= size => top as usize,
        used => (used * top / size).clamp(1, top - 1) as usize,
    }
}

fn tone(used: usize, size: u128) -> Tone {
    match level(used, size, 100) {
        90.. => Tone::Bad,
        75.. => Tone::Warning,
        _ => Tone::Good,
    }
}

pub fn bar(used: usize, size: u128) -> String {
    let filled = level(used, size, BAR_LENGTH);
    let (full, empty) = ("█".repeat(filled), "░".repeat(BAR_LENGTH as usize - filled));
    let percent = used as u128 * 100 / size.max(1);
    format!("{}{} {percent:>3}%", tone(used, size).paint(full), Tone::Faint.paint(empty))
}

/// An IPv6 pool's size would fill the line.
pub fn short(number: u128) -> String {
    if number < 1 << 32 { number.to_string() } else { format!("{:.1e}", number as f64) }
}

#[derive(Clone, Copy, Default)]
struct Cell {
    used: usize,
    size: usize,
    corrupt: bool,
}

impl Cell {
    fn paint(self) -> String {
        let size = self.size as u128;
        match self {
            Self { corrupt: true, .. } => Tone::Bad.paint('!'),
            Self { size: 0, .. } => Tone::Faint.paint('·'),
            _ => tone(self.used, size).paint(LEVELS[level(self.used, size, LEVELS.len() as u128 - 1)]),
        }
    }
}

/// The prefix length that a cell stands for, and the rows. A cell of several blocks shows how full the claimed ones are.
pub fn map(pool: IpNetwork, block_size: u8, blocks: &[BlockUse]) -> (u8, BTreeMap<IpNetwork, String>) {
    let cell_prefix = block_size.min(pool.prefix() + ROW_BITS + COLUMN_BITS);
    let row_prefix = cell_prefix.saturating_sub(COLUMN_BITS).max(pool.prefix());
    let columns = 1_usize << (cell_prefix - row_prefix);
    let mut rows: BTreeMap<IpNetwork, Vec<Cell>> = BTreeMap::new();
    for block in blocks.iter().filter(|block| covers(pool, block.cidr)) {
        let Some(row) = enclosing(block.cidr.ip(), row_prefix) else { continue };
        let first = ((number(block.cidr.ip()) - number(row.ip())) / size_of(pool, cell_prefix)) as usize;
        let width = (block.size as u128).div_ceil(size_of(pool, cell_prefix)) as usize;
        for cell in rows.entry(row).or_insert_with(|| vec![Cell::default(); columns]).iter_mut().skip(first).take(width)
        {
            *cell = Cell {
                used: cell.used + block.used,
                size: cell.size + block.size,
                corrupt: cell.corrupt || block.corrupt,
            };
        }
    }
    (cell_prefix, rows.into_iter().map(|(row, cells)| (row, cells.into_iter().map(Cell::paint).collect())).collect())
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(text: &str) -> String {
        text.chars().filter(|mark| !('\u{fdd0}'..='\u{fdef}').contains(mark)).collect()
    }

    fn block(cidr: &str, used: usize) -> BlockUse {
        BlockUse { used, corrupt: false, ..BlockUse::of(cidr.parse().unwrap(), None, &[]) }
    }

    #[test]
    fn a_bar_is_empty_or_full_only_when_its_pool_is() {
        for size in [1, 2, 3, 64, 1000, 1 << 80] {
            for used in (0..=1000).filter(|used| *used as u128 <= size) {
                let drawn = plain(&bar(used, size));
                assert_eq!(drawn.chars().count(), 25, "{drawn}");
                assert_eq!((drawn.contains('█'), drawn.contains('░')), (used > 0, used as u128 != size), "{drawn}");
            }
        }
    }

    #[test]
    fn a_map_puts_each_block_in_its_place() {
        let blocks = [block("10.0.0.0/26", 64), block("10.0.0.128/26", 0), block("10.0.1.0/25", 64)];
        let (cell, rows) = map("10.0.0.0/23".parse().unwrap(), 26, &blocks);
        assert_eq!((cell, rows.values().map(|row| plain(row)).collect()), (26, vec!["█·▁·▄▄··".to_owned()]));
    }

    #[test]
    fn a_map_of_any_pool_fits_the_screen() {
        for (pool, size, last) in
            [("::/0", 122, "ffff::/122"), ("fd00::/128", 128, "fd00::/128"), ("0.0.0.0/0", 32, "255.255.255.255/32")]
        {
            let (_, rows) = map(pool.parse().unwrap(), size, &[block(last, 1)]);
            let row = plain(rows.values().next().unwrap());
            assert!(rows.len() == 1 && row.chars().count() <= 64 && !row.ends_with('·'), "{pool}: {row}");
        }
    }
}
