//! STATUS of a plugin that works. The `delegate` group has one that does not.

use super::{Check, must};
use crate::lab::Lab;
use crate::protocol::Version::V1_1_0;
use crate::verdict::{Step, Verdict};

pub const CHECKS: &[Check] =
    &[must("status.ready", "2 STATUS", "STATUS succeeds while ADD would", ready).since(V1_1_0)];

fn ready(lab: &Lab) -> Verdict {
    lab.runtime.try_status()?.succeeded().when("before the first ADD")?;
    lab.attached()?;
    lab.runtime.try_status()?.succeeded().map(drop).when("with a pod attached")
}
