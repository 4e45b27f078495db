//! Scratch vhosts: the only ones that flowexp creates or deletes.

use std::{fmt, str::FromStr, time::Duration};

use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::oneshot, task::JoinHandle};

use super::{BrokerError, Management};
use crate::model::Policy;

/// After this, anyone's sweep may delete it.
pub const SCRATCH_LIFETIME: Duration = Duration::from_secs(60);

/// The start of the name, and the vhost's tag.
const MARK: &str = "flowexp-rehearsal";
const TO_REHEARSE: &str =
    "create and delete the vhosts of rehearsals: give it the administrator tag";

/// `flowexp-rehearsal-<expiry in Unix seconds>-<16 hex digits>`. No other vhost can be named by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScratchName {
    expiry: i64,
    nonce: u64,
}

impl ScratchName {
    pub fn fresh() -> Self {
        Self { expiry: (Timestamp::now() + SCRATCH_LIFETIME).as_second(), nonce: fastrand::u64(..) }
    }
}

impl fmt::Display for ScratchName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{MARK}-{}-{:016x}", self.expiry, self.nonce)
    }
}

impl FromStr for ScratchName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (expiry, nonce) = text.strip_prefix(MARK)?.strip_prefix('-')?.split_once('-')?;
            Some(Self { expiry: expiry.parse().ok()?, nonce: u64::from_str_radix(nonce, 16).ok()? })
        };
        parse().filter(|name| name.to_string() == text).ok_or("not the name of a scratch vhost")
    }
}

/// A scratch vhost that exists. It is deleted when this is dropped, if the runtime lives on.
pub struct Scratch {
    release: oneshot::Sender<()>,
    keeper: JoinHandle<Result<(), BrokerError>>,
}

impl Scratch {
    /// Creates it, with all rights for the management user and for `amqp_user`.
    pub async fn create(
        broker: &Management,
        name: ScratchName,
        amqp_user: &str,
    ) -> Result<Self, BrokerError> {
        let (broker, user) = (broker.clone(), amqp_user.to_owned());
        let (release, released) = oneshot::channel();
        let (report, created) = oneshot::channel();
        // A task of its own, so that the deletion follows the creation wherever the caller stops.
        let keeper = tokio::spawn(async move {
            let _ = report.send(broker.create_scratch(name, &user).await);
            let _ = released.await;
            broker.delete_scratch(name).await
        });
        created.await.expect("the keeper reports").map(|()| Self { release, keeper })
    }

    pub async fn delete(self) -> Result<(), BrokerError> {
        drop(self.release);
        self.keeper.await.expect("the keeper does not panic")
    }
}

impl Management {
    /// Deletes the scratch vhosts whose time is up, which a killed process leaves. Returns them.
    pub async fn sweep_scratch(&self) -> Result<Vec<ScratchName>, BrokerError> {
        #[derive(Deserialize)]
        struct Vhost {
            name: String,
            #[serde(default)]
            tags: Vec<String>,
        }
        let query = [("columns", "name,tags"), ("disable_stats", "true")];
        let vhosts: Vec<Vhost> = self.get(&["vhosts"], &query).await?;
        let tagged = vhosts.iter().filter(|vhost| vhost.tags.iter().any(|tag| tag == MARK));
        let mut names: Vec<ScratchName> = tagged.filter_map(|it| it.name.parse().ok()).collect();
        names.retain(|name| name.expiry < Timestamp::now().as_second());
        for &name in &names {
            self.delete_scratch(name).await?;
        }
        Ok(names)
    }

    /// It needs no gate, as a scratch vhost holds nothing but probes.
    pub async fn put_scratch_policy(
        &self,
        name: ScratchName,
        policy: &Policy,
    ) -> Result<(), BrokerError> {
        self.put_policy(&name.to_string(), policy).await
    }

    pub async fn delete_scratch(&self, name: ScratchName) -> Result<(), BrokerError> {
        self.delete(&["vhosts", &name.to_string()], TO_REHEARSE).await
    }

    async fn create_scratch(&self, name: ScratchName, amqp_user: &str) -> Result<(), BrokerError> {
        let vhost = name.to_string();
        let body =
            json!({ "description": "A rehearsal of flowexp. Safe to delete.", "tags": MARK });
        // The broker gives its creator all rights in it.
        self.submit(Method::PUT, &["vhosts", &vhost], body, TO_REHEARSE).await?;
        if amqp_user != self.endpoint().username {
            let all = json!({ "configure": ".*", "write": ".*", "read": ".*" });
            self.submit(Method::PUT, &["permissions", &vhost, amqp_user], all, TO_REHEARSE).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_of_its_own_making_is_a_scratch_name() {
        let name = ScratchName::fresh();
        assert_eq!(name.to_string().parse(), Ok(name));
        for other in ["/", MARK, "flowexp-rehearsal-1-2", "flowexp-rehearsal-+1-0123456789abcdef"] {
            assert!(other.parse::<ScratchName>().is_err(), "{other}");
        }
    }
}
