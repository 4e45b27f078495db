//! The definition that one queue should have next.
//!
//! [`layers`] stacks its flows on the foreign policy. [`promise`] proves the routes, and diverts
//! or withdraws what has none. [`transition`] finds a way there that does no harm. [`planner`] runs the three,
//! and [`advice`] adds warnings.

mod advice;
mod current;
mod dead_letter_queues;
mod decided;
mod diversion;
mod draining;
mod layers;
mod planner;
mod promise;
mod settings;
mod stack;
mod transition;
mod waiver;

pub use advice::advise;
pub use decided::QueueDecision;
pub use layers::FlowFinding;
pub use planner::QueuePlanner;
