//! RabbitMQ releases, and how they differ.

use std::{fmt, str::FromStr};

/// A RabbitMQ release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    pub const V4: Self = Self(4, 0, 0);
    pub const V4_3: Self = Self(4, 3, 0);

    /// Whether it refuses a new policy with this key. One that was stored before an upgrade still
    /// applies.
    pub fn has_removed(self, policy_key: &str) -> bool {
        policy_key.starts_with("ha-") && self >= Self::V4
            || policy_key == "queue-master-locator" && self >= Self::V4_3
    }

    /// The delivery limit of a quorum queue that sets none.
    pub fn default_delivery_limit(self) -> Option<u64> {
        (self >= Self::V4).then_some(20)
    }

    /// The `delivery-limit` that means no limit. Before 4.0 only its absence does.
    pub fn unlimited_deliveries(self) -> Option<i64> {
        self.default_delivery_limit().map(|_| -1)
    }
}

impl Default for Version {
    fn default() -> Self {
        Self(4, 2, 0)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Vendors and pre-releases decorate the number, as in `v4.1.0-rc.1`.
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok());
        match (numbers.next(), numbers.next(), numbers.next()) {
            (Some(major), Some(minor), patch) => Ok(Self(major, minor, patch.unwrap_or(0))),
            _ => Err("expected a RabbitMQ version such as 4.2.5".into()),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}
