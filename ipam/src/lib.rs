//! Cluster-wide address management in Calico's storage format.
//!
//! Read a [`Survey`], turn each [`Demand`] into a [`Need`], and [`assign`]. Every change to a block is a
//! compare-and-swap, so no lock or clock stands between two holders and one address. `docs/ipam.md` has the rules.

mod address;
mod assign;
mod block;
mod claim;
mod cooldown;
mod error;
mod estate;
mod fence;
mod handle;
mod holder;
mod need;
mod own;
mod plea;
mod pool;
mod provision;
mod query;
mod rebook;
mod recent;
mod release;
mod reserve;
mod retry;
mod search;
mod selector;
mod strays;
mod surplus;
mod survey;
mod takeover;
mod tunnel;
mod vacancy;
mod verdict;

pub use address::{Family, covers, enclosing, overlap, parse_cidr};
pub use assign::{Host, Lease, assign, check_room};
pub use block::{allocations as block_allocations, node as block_node, owners as block_owners};
pub use cooldown::DEFAULT_COOLDOWN;
pub use error::Error;
pub use estate::{Estate, Reclaimed};
pub use fence::fence_block;
pub use holder::{Allocation, Holder, PodName, Release, handle_id};
pub use need::{Demand, Need, Origin, Range};
pub use pool::{Encapsulation, Pool};
pub use provision::{PoolUse, create_pool, ensure_pool};
pub use query::{held_by_handle, held_in_blocks_of, is_booked, is_locked};
pub use rebook::{Bookings, Rebooked, rebook};
pub use recent::RecentBlock;
pub use release::{recount_handle, release};
pub use reserve::{Handover, Stocking, hand_over};
pub use selector::{InvalidSelector, Selector};
pub use strays::Strays;
pub use surplus::give_up_block;
pub use survey::Survey;
pub use takeover::{book_tunnel_address, claim_range};
pub use tunnel::{Tunnel, release_tunnel_address, tunnel_address};
pub use verdict::{Evidence, Verdict};
