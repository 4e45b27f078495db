//! Talking to RabbitMQ.

mod amqp;
mod death_headers;
mod endpoint;
mod error;
mod http;
mod management;
mod names;
mod reader;
mod scratch;
mod snapshot;

pub use amqp::{Amqp, AmqpError};
pub use endpoint::{Endpoint, InvalidEndpoint, Tls};
pub use error::BrokerError;
pub use http::{MAX_REPLY_BYTES, REQUEST_TIMEOUT};
pub use management::Management;
pub use names::Kind;
pub use reader::{Batch, Reader, ready_in};
pub use scratch::{SCRATCH_LIFETIME, Scratch, ScratchName};
pub use snapshot::Detail;
