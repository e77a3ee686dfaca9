//! Names the reserves that agents have left, which nothing will free once Tortie is gone.

use std::time::Duration;

use ipnetwork::IpNetwork;
use tokio::time::timeout;
use tortie_datastore::Stored;
use tortie_datastore::model::Block;

use crate::cluster;
use crate::error::Result;
use crate::ipam::booking::{Booking, Usage, each_block};
use crate::output::notice;

/// An uninstall needs no datastore, and must not wait long for one.
const PATIENCE: Duration = Duration::from_secs(5);

/// It frees none, since a dead agent may have given some to pods that stay.
pub async fn report(options: &cluster::Options) {
    match timeout(PATIENCE, find(options)).await {
        Ok(Ok(left)) if left.is_empty() => {}
        Ok(Ok(left)) => notice(format_args!(
            "some agents could not give their reserves back; free them with: tortiectl ipam release {}",
            left.join(" ")
        )),
        Ok(Err(_)) | Err(_) => notice("the datastore could not be read, so agents may have left their reserves in it"),
    }
}

async fn find(options: &cluster::Options) -> Result<Vec<String>> {
    let (datastore, mut left) = (options.store().await?, Vec::new());
    let note = |_: IpNetwork, block: Result<Stored<Block>, tortie_datastore::Error>| {
        let bookings = block.iter().flat_map(|stored| Booking::all_in(&stored.value));
        left.extend(bookings.filter(|it| it.usage == Usage::Reserve).map(|it| it.address().to_string()));
    };
    each_block(&datastore.store, |_| true, note).await?;
    Ok(left)
}
