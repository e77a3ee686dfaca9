//! Keys that another program keeps in etcd.

use etcd_client::{Compare, CompareOp, GetOptions, Txn, TxnOp};

use super::{EtcdBackend, keys};
use crate::{Error, limits};

#[derive(Clone, Debug)]
pub struct ForeignKey {
    pub path: String,
    pub value: Vec<u8>,
    /// It goes when its lease runs out.
    pub is_leased: bool,
    revision: i64,
}

impl EtcdBackend {
    pub async fn foreign_keys(&self, prefix: &str) -> Result<Vec<ForeignKey>, Error> {
        let (mut found, mut start) = (Vec::new(), prefix.as_bytes().to_vec());
        let size = i64::try_from(limits::OBJECTS_A_PAGE).unwrap_or(i64::MAX);
        loop {
            let range = GetOptions::new().with_range(keys::end_of(prefix)).with_limit(size);
            let reply = self.reads.get(&self.cluster, start, Some(range)).await?;
            found.extend(reply.kvs().iter().map(|pair| ForeignKey {
                path: String::from_utf8_lossy(pair.key()).into_owned(),
                value: pair.value().to_vec(),
                is_leased: pair.lease() != 0,
                revision: pair.mod_revision(),
            }));
            let Some(last) = reply.kvs().last().filter(|_| reply.more()) else { return Ok(found) };
            start = [last.key(), b"\0"].concat();
        }
    }

    /// Takes the key off its lease, and returns false if it has changed since it was read.
    pub async fn make_lasting(&self, key: &ForeignKey) -> Result<bool, Error> {
        let unchanged = Compare::mod_revision(key.path.as_str(), CompareOp::Equal, key.revision);
        let txn = &Txn::new().when([unchanged]).and_then([TxnOp::put(key.path.as_str(), key.value.as_slice(), None)]);
        Ok(self.cluster.call(|mut kv| async move { kv.txn(txn.clone()).await }).await?.succeeded())
    }
}
