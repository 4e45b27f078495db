//! The command line on files. Nothing here needs a server.

mod audit;
mod frameworks;
mod import;
mod incidents;
mod inputs;
mod kit;
mod mutation;
mod output;
mod patterns;
mod plan;
mod validate;
