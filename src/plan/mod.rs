//! The planner: flows and a snapshot in, checked writes and findings out.
//!
//! It is pure, and keeps no state but what the broker itself shows. So a change that takes several
//! steps is simply planned again after each.
//!
//! ```text
//! Request ─▶ PlanInput ─▶ Admission ─▶ Decision ─▶ members ─▶ writes ─▶ gate ─▶ Plan
//!                            │            │           ▲                  │
//!                            ╰─────┬──────╯           ╰── held queues ───╯
//!                            for each queue: Layers ─▶ Proven ─▶ Transition
//! ```
//!
//! | Term | Meaning |
//! |---|---|
//! | Owner | One installation acting through one connection. Others' policies are *foreign*. |
//! | Revision | One spec of one flow. An edited flow has two: the *applied* and the *wanted* one. |
//! | In force | The revision of a flow that counts in this plan. |
//! | Governs | A revision governs a cause of death if it is the highest to set the keys for it. |
//! | Base | The foreign policy that a queue would have without flowexp. Flows inherit its keys. |
//! | Member | One tagged alternative in the pattern of a policy that several flows share. |
//! | Cover | A member for queues that do not exist yet, and for all that need nothing else. |
//! | Net | A policy that gives a route's exchanges a rescue exchange as their alternate. |
//! | Divert | To point a queue's policy at a rescue exchange while its route is broken. |
//! | Withdraw | To take a TTL or limit out of force while nothing would keep its dead letters. |
//! | Draining | A queue has left its flow, and keeps the route until it is empty. |
//! | Shield | A member that keeps broad policies from killing in a dead-letter or wait queue. |
//! | Retained | A member whose flow is gone or unknown. It counts as a foreign policy. |
//! | Intermediate | A definition that a queue needs between two others. |
//! | Managed topology | The exchanges, queues and bindings that flowexp declares. |

mod admission;
mod checking;
mod covers;
mod decision;
mod encode;
mod flow;
mod input;
mod load;
mod members;
mod net;
mod output;
mod owner;
mod planning;
mod preview;
mod queue;
mod request;
mod selector;
mod timers;
mod topology;
mod verdict;
mod watched;

pub use checking::{PlannedWrite, Urgent};
pub(crate) use encode::fits_in_a_policy;
pub use flow::{
    APPROVE_ANNOTATION, Approval, DeadLetter, Destination, Flow, FlowId, LIFT_ANNOTATION, Lift,
    Limit, Mode, Spec, Strategy, Ttl,
};
pub use load::{Load, State};
pub use output::{Plan, QueuePlan};
pub use owner::{Owner, short_hash};
pub use planning::{plan, urgent};
pub use preview::{MAX_STEPS, preview};
pub use request::{RESCUE_LIMIT, RejectedKey, Rejections, Request};
pub use selector::{Include, Selector, SelectorError};
pub use timers::{Timer, Timers};
pub use topology::Declaration;
pub(crate) use topology::{OWNER_ARGUMENT, Role, role};
pub use verdict::Verdict;
pub use watched::Watched;
