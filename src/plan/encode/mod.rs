//! Members as policies: their format on the broker, and the writes that get there.
//!
//! Each policy write makes RabbitMQ match every queue against every policy, so one policy per flow
//! costs the cube of the number of flows. Members with equal terms share a policy instead.

mod member;
mod packing;
mod stored;
mod terms;
mod writes;

pub use member::{MAX_PATTERN_BYTES, Member, Tag, fits_in_a_policy, is_net};
pub use stored::{Shard, Stored};
pub use terms::{Terms, filled};
pub use writes::{Proposal, Wanted, rematch, writes};
