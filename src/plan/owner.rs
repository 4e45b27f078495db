//! Who a policy belongs to.

use sha2::{Digest, Sha256};

use crate::model::POLICY_PREFIX;

/// One installation acting through one connection.
///
/// It is derived from names and never from a UID, so a rebuilt cluster finds its policies again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner(String);

impl Owner {
    /// `kind` is `Secret` or `RabbitmqCluster`.
    pub fn new(installation: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self(short_hash(&(installation, kind, namespace, name), 10))
    }

    /// The mark on what all owners in a vhost use, and none may delete.
    pub fn shared() -> Self {
        Self("shared".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn owns(&self, policy: &str) -> bool {
        policy.starts_with(&self.policy_prefix())
    }

    /// What the names of its policies start with.
    pub(super) fn policy_prefix(&self) -> String {
        format!("{POLICY_PREFIX}{}-", self.0)
    }
}

/// The first hex digits of the SHA-256 of a value's JSON. Names on brokers depend on it.
pub fn short_hash(value: &impl serde::Serialize, digits: usize) -> String {
    let json = serde_json::to_vec(value).expect("plain data always serializes");
    let mut hex = format!("{:x}", Sha256::digest(json));
    hex.truncate(digits);
    hex
}
