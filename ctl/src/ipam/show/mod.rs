//! `ipam show`: how full the pools, nodes and blocks are.

mod picture;
mod usage;

use std::fmt::{self, Display};

use serde::Serialize;
use tortie_datastore::{Detail, Scope};
use tortie_ipam::{Pool, covers, parse_cidr};

use self::picture::{LEGEND, bar, map, short};
use self::usage::{BlockUse, NodeUse, PoolUse};
use super::booking::each_block;
use crate::cluster;
use crate::error::{Answer, Error, Result};
use crate::output::{Format, Table, Tone, counted, notice};

#[derive(clap::Args)]
pub struct Options {
    /// What each row is [default: pool, or block with --node]
    #[arg(long, value_name = "ROW")]
    by: Option<Row>,
    /// Only this pool, by name or CIDR
    #[arg(long, value_name = "POOL")]
    pool: Option<String>,
    /// Only the blocks that this node owns or borrows from
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Row {
    Pool,
    Node,
    Block,
}

pub async fn run(options: &Options, cluster: &cluster::Options, format: Format) -> Result<Answer> {
    let row = match (options.by, &options.node) {
        (Some(Row::Pool), Some(_)) => return Err(Error::Input("--node goes with --by node or --by block".to_owned())),
        (by, node) => by.unwrap_or(if node.is_some() { Row::Block } else { Row::Pool }),
    };
    let store = cluster.store().await?.store;
    let entries = store.list(Scope::Pools, Detail::Values).await?;
    let readable = |entry| Pool::parse(entry).inspect_err(|error| notice(format_args!("warning: {error}"))).ok();
    let mut pools: Vec<Pool> = entries.iter().filter_map(readable).collect();
    if let Some(wanted) = &options.pool {
        pools.retain(|pool| pool.name == *wanted || Some(pool.cidr) == parse_cidr(wanted));
        if pools.is_empty() {
            return Err(Error::Input(format!("there is no pool {wanted:?}; see pool list")));
        }
    }
    let mut blocks = Vec::new();
    let is_wanted = |cidr| options.pool.is_none() || pools.iter().any(|pool| covers(pool.cidr, cidr));
    each_block(&store, is_wanted, |cidr, stored| {
        let stored = stored.inspect_err(|error| notice(format_args!("warning: {error}"))).ok();
        blocks.push(BlockUse::of(cidr, stored.as_ref().map(|stored| &stored.value), &pools));
    })
    .await?;
    blocks.sort_by_key(|block| block.cidr);
    if let Some(node) = &options.node {
        blocks.retain(|block| block.concerns(node));
        if blocks.is_empty() {
            return Err(Error::Input(format!("the node {node:?} holds no block or address; see ipam show --by node")));
        }
    }
    match row {
        Row::Pool => format.print(&ByPool::new(&pools, blocks)),
        Row::Block => format.print(&ByBlock { blocks }),
        Row::Node => {
            let mut nodes = NodeUse::all(&blocks);
            nodes.retain(|node| options.node.as_ref().is_none_or(|name| *name == node.name));
            format.print(&ByNode { nodes })
        }
    }?;
    Ok(Answer::Yes)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ByPool {
    pools: Vec<PoolUse>,
    used_outside_pools: usize,
    #[serde(skip)]
    blocks: Vec<BlockUse>,
}

impl ByPool {
    fn new(pools: &[Pool], blocks: Vec<BlockUse>) -> Self {
        let used_outside_pools = blocks.iter().filter(|block| block.pool.is_none()).map(|block| block.used).sum();
        Self { pools: pools.iter().map(|pool| PoolUse::of(pool, &blocks)).collect(), used_outside_pools, blocks }
    }
}

impl Display for ByPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["POOL", "CIDR", "USED", "SIZE", "BLOCKS", "UNCLAIMED", "USAGE"]);
        for pool in &self.pools {
            let (size, unclaimed) = (short(pool.size), short(pool.unclaimed_blocks));
            table.row(&[
                &pool.name,
                &pool.cidr,
                &pool.used,
                &size,
                &pool.blocks,
                &unclaimed,
                &bar(pool.used, pool.size),
            ]);
        }
        writeln!(f, "{}", table.to_string().trim_end())?;
        for pool in &self.pools {
            pool.closed.iter().try_for_each(|why| writeln!(f, "{} gives pods no address: {why}", pool.name))?;
        }
        if self.used_outside_pools > 0 {
            writeln!(f, "In no pool: {}", counted(self.used_outside_pools, "address"))?;
        }
        let in_use = || self.pools.iter().filter(|pool| pool.blocks > 0);
        for pool in in_use() {
            let (cell, rows) = map(pool.cidr, pool.block_size, &self.blocks);
            writeln!(f, "\n{}, a /{cell} to a cell", Tone::Strong.paint(&pool.name))?;
            let width = rows.keys().map(|row| row.to_string().len()).max().unwrap_or(0);
            rows.iter().try_for_each(|(row, cells)| writeln!(f, "{:width$}  {cells}", row.to_string()))?;
        }
        in_use().take(1).try_for_each(|_| write!(f, "\n{}", Tone::Faint.paint(LEGEND)))
    }
}

#[derive(Serialize)]
struct ByNode {
    nodes: Vec<NodeUse>,
}

impl Display for ByNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["NODE", "BLOCKS", "USED", "SIZE", "LENT", "BORROWED", "USAGE"]);
        for NodeUse { name, blocks, size, used, lent, borrowed } in &self.nodes {
            table.row(&[name, blocks, used, size, lent, borrowed, &bar(*used, *size as u128)]);
        }
        table.fmt(f)
    }
}

#[derive(Serialize)]
struct ByBlock {
    blocks: Vec<BlockUse>,
}

impl Display for ByBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["BLOCK", "POOL", "NODE", "USED", "SIZE", "LENT", "USAGE"]);
        for BlockUse { cidr, pool, node, size, used, lent, corrupt } in &self.blocks {
            let usage = if *corrupt { Tone::Bad.paint("corrupt") } else { bar(*used, *size as u128) };
            let [pool, node] = [pool, node].map(|name| name.as_deref().unwrap_or_default());
            table.row(&[cidr, &pool, &node, used, size, &lent.values().sum::<usize>(), &usage]);
        }
        table.fmt(f)
    }
}
