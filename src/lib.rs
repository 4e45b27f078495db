//! Message TTLs and queue limits for RabbitMQ, in force only while dead letters have a route.
//!
//! Imports go one way: the drivers ([`cli`], [`operator`]) use the adapters ([`broker`],
//! [`cluster`], [`telemetry`]), and both use the pure modules ([`api`], [`plan`], [`gate`],
//! [`model`]).
//! docs/architecture.md has a line on every module.

pub mod api;
pub mod audit;
pub mod broker;
pub mod cli;
pub mod cluster;
pub mod dead_letters;
pub mod files;
pub mod gate;
pub mod import;
pub mod model;
pub mod operator;
pub mod plan;
pub mod rehearsal;
pub mod telemetry;
