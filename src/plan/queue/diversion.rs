//! Pointing a queue at the safety net, where the net alone would not catch its dead letters.
//!
//! The broker looks the exchange up when a message dies, so this saves stamped messages too.

use std::collections::BTreeSet;

use crate::{
    model::{Cause, Definition, key, rescue_exchange},
    plan::input::{PlanInput, QueueInput},
};

/// Returns whether that can be done.
pub fn divert(
    definition: &mut Definition,
    input: &PlanInput,
    queue: &QueueInput,
    causes: &BTreeSet<Cause>,
) -> bool {
    let can = !queue.has_own_route() && input.can_rescue(causes);
    if can {
        definition.set(key::DEAD_LETTER_EXCHANGE, rescue_exchange(causes));
    }
    can
}
