use std::time::Duration;

use crate::Error;

const MAX_ROUNDS: u32 = 200;
const LONGEST_PAUSE_MS: u64 = 64;

/// Paces the rounds of a compare-and-swap loop.
#[derive(Default)]
pub(crate) struct Retry {
    rounds: u32,
    conflicts: u32,
}

impl Retry {
    /// Counts a round that made progress and must read again.
    pub fn again(&mut self) -> Result<(), Error> {
        self.rounds += 1;
        if self.rounds < MAX_ROUNDS { Ok(()) } else { Err(Error::Contention) }
    }

    /// Counts a lost race. The random pause keeps rivals from colliding in step.
    pub async fn after_conflict(&mut self) -> Result<(), Error> {
        self.again()?;
        self.conflicts += 1;
        if self.conflicts > 1 {
            let longest = 2_u64.saturating_pow(self.conflicts).min(LONGEST_PAUSE_MS);
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..=longest))).await;
        }
        Ok(())
    }

    pub fn has_conflicted(&self) -> bool {
        self.conflicts > 0
    }
}
