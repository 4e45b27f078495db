//! The planner on made-up topologies. What the broker does with its plans is tested in `e2e`.

mod admission;
mod docs;
mod encoding;
mod fuzz;
mod history;
mod layering;
mod net;
mod oracle;
mod properties;
mod scope;
mod seed;
mod simulation;
mod stale;
mod transitions;
mod world;
