//! The key-value tables of RabbitMQ: policy definitions and arguments.

use std::{
    collections::BTreeMap,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// Policy keys. The queue argument of each is the same with `x-` in front.
pub mod key {
    pub const MESSAGE_TTL: &str = "message-ttl";
    pub const EXPIRES: &str = "expires";
    pub const MAX_LENGTH: &str = "max-length";
    pub const MAX_BYTES: &str = "max-length-bytes";
    pub const OVERFLOW: &str = "overflow";
    pub const DELIVERY_LIMIT: &str = "delivery-limit";
    pub const DEAD_LETTER_EXCHANGE: &str = "dead-letter-exchange";
    pub const DEAD_LETTER_ROUTING_KEY: &str = "dead-letter-routing-key";
    pub const DEAD_LETTER_STRATEGY: &str = "dead-letter-strategy";
    pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

    /// With `-type`, `-min` and `-max`, from RabbitMQ 4.3.
    pub const DELAYED_RETRY: &str = "delayed-retry";
    pub const FEDERATION_UPSTREAM: &str = "federation-upstream";

    pub const LENGTHS: &[&str] = &[MAX_LENGTH, MAX_BYTES];
    pub const LIMIT: &[&str] = &[MAX_LENGTH, MAX_BYTES, OVERFLOW];
    pub const ROUTE: &[&str] =
        &[DEAD_LETTER_EXCHANGE, DEAD_LETTER_ROUTING_KEY, DEAD_LETTER_STRATEGY];

    /// Those that decide when messages die or where they then go.
    pub const EXPIRY: [&str; 9] = [
        MESSAGE_TTL,
        EXPIRES,
        DELIVERY_LIMIT,
        MAX_LENGTH,
        MAX_BYTES,
        OVERFLOW,
        DEAD_LETTER_EXCHANGE,
        DEAD_LETTER_ROUTING_KEY,
        DEAD_LETTER_STRATEGY,
    ];

    pub fn concerns_expiry(key: &str) -> bool {
        EXPIRY.contains(&key)
    }
}

/// A policy's definition, or the arguments of a queue, exchange or binding.
///
/// Copies share their entries until one is changed: a plan makes several for each queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Definition(Arc<BTreeMap<String, Value>>);

impl Definition {
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.insert(key.into(), value.into());
    }

    /// Sets the key, or removes it for `None`.
    pub fn assign(&mut self, key: &str, value: Option<impl Into<Value>>) {
        match value {
            Some(value) => self.set(key, value),
            None => self.unset(&[key]),
        }
    }

    pub fn unset(&mut self, keys: &[&str]) {
        // Removing what is absent would copy a shared table for nothing.
        if self.keys().any(|key| keys.contains(&key.as_str())) {
            self.retain(|key, _| !keys.contains(&key.as_str()));
        }
    }

    /// Makes `keys` as they are in `other`, absent ones included.
    pub fn copy_from(&mut self, other: &Self, keys: &[&str]) {
        for key in keys {
            self.assign(key, other.get(*key).cloned());
        }
    }

    pub fn agrees_with(&self, other: &Self, keys: &[&str]) -> bool {
        keys.iter().all(|key| self.get(*key) == other.get(*key))
    }

    /// Whether some key starts with `prefix`.
    pub fn has_family(&self, prefix: &str) -> bool {
        self.keys().any(|key| key.starts_with(prefix))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub fn number(&self, key: &str) -> Option<i64> {
        self.get(key)?.as_i64()
    }
}

impl Deref for Definition {
    type Target = BTreeMap<String, Value>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Definition {
    fn deref_mut(&mut self) -> &mut Self::Target {
        Arc::make_mut(&mut self.0)
    }
}

impl<K: Into<String>, V: Into<Value>> FromIterator<(K, V)> for Definition {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key.into(), value.into()));
        Self(Arc::new(entries.collect()))
    }
}

impl<'de> Deserialize<'de> for Definition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Object(entries) => Ok(entries.into_iter().collect()),
            // Erlang cannot tell an empty table from an empty list.
            Value::Array(items) if items.is_empty() => Ok(Self::default()),
            Value::Null => Ok(Self::default()),
            _ => Err(serde::de::Error::custom("expected a map of keys and values")),
        }
    }
}
