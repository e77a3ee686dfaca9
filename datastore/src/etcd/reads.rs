//! Reads that are asked for together go as one request, which costs both sides little more than a single read.

use std::sync::{Arc, Mutex, PoisonError};

use etcd_client::{GetOptions, GetResponse, Txn, TxnOp, TxnOpResponse};
use tokio::sync::oneshot;

use super::cluster::Cluster;
use super::not_ours;
use crate::{Error, Store};

type Answer = oneshot::Sender<Result<GetResponse, Error>>;

#[derive(Default)]
pub struct Reads {
    waiting: Arc<Mutex<Vec<(TxnOp, Answer)>>>,
}

impl Reads {
    pub async fn get(
        &self,
        cluster: &Arc<Cluster>,
        key: Vec<u8>,
        options: Option<GetOptions>,
    ) -> Result<GetResponse, Error> {
        let (answer, answered) = oneshot::channel();
        self.enlist(cluster, (TxnOp::get(key, options), answer));
        answered.await.map_err(|_| not_ours("reply"))?
    }

    /// The task first runs when the caller has to wait, by which time the caller's other reads have joined.
    fn enlist(&self, cluster: &Arc<Cluster>, read: (TxnOp, Answer)) {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.push(read);
        if waiting.len() % Store::MAX_WRITES == 1 {
            let (cluster, waiting) = (cluster.clone(), self.waiting.clone());
            tokio::spawn(async move {
                let batch = take_batch(&waiting);
                send(&cluster, batch).await;
            });
        }
    }
}

fn take_batch(waiting: &Mutex<Vec<(TxnOp, Answer)>>) -> Vec<(TxnOp, Answer)> {
    let mut waiting = waiting.lock().unwrap_or_else(PoisonError::into_inner);
    let size = waiting.len().min(Store::MAX_WRITES);
    waiting.drain(..size).collect()
}

/// etcd serves a transaction of reads alone as it does a read: up to date, and without writing to its log.
async fn send(cluster: &Cluster, batch: Vec<(TxnOp, Answer)>) {
    let (reads, answers): (Vec<TxnOp>, Vec<Answer>) = batch.into_iter().unzip();
    let txn = &Txn::new().and_then(reads);
    match cluster.call(|mut kv| async move { kv.txn(txn.clone()).await }).await {
        Ok(reply) => {
            for (answer, response) in answers.into_iter().zip(reply.op_responses()) {
                let _ = answer.send(if let TxnOpResponse::Get(read) = response {
                    Ok(read)
                } else {
                    Err(not_ours("reply"))
                });
            }
        }
        Err(error) => answers.into_iter().for_each(|answer| drop(answer.send(Err(error.clone())))),
    }
}
