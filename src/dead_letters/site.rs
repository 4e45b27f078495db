//! A dead-letter queue in its vhost, and what can be done to it without harm.

use crate::model::{
    EffectivePolicy, Policy, Queue, QueueType, Setting, Settings, Snapshot, Source, Version,
    closest,
};

pub struct Site {
    pub vhost: Snapshot,
    pub queue: Queue,
    /// With one, each look at a message brings it nearer to being deleted.
    pub delivery_limit: Option<Setting<u64>>,
}

/// Why a queue is left alone. It prints as the cause and what to change.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsafe {
    #[error(
        "the vhost {vhost:?} has no queue {queue:?}{}",
        .similar.as_ref().map(|name| format!(": did you mean {name:?}?")).unwrap_or_default()
    )]
    NotFound { vhost: String, queue: String, similar: Option<String> },
    #[error("{0:?} is not a classic or quorum queue: read a stream with a stream client")]
    Type(String),
    #[error(
        "{0:?} is exclusive or auto-delete, and would go with its messages once it was read: \
         dead-letter to a durable queue"
    )]
    Temporary(String),
    #[error(
        "every look at a message in the quorum queue {queue:?} spends a delivery, and RabbitMQ \
         drops it after {} (the delivery limit from its {}), so nothing was read. {}",
        .limit.value + 1, .limit.source, way_out(.limit.source, *.version, .policy.as_deref())
    )]
    DeliveryLimit {
        queue: String,
        limit: Setting<u64>,
        version: Version,
        policy: Option<Box<Policy>>,
    },
}

fn way_out(source: Source, version: Version, policy: Option<&Policy>) -> String {
    let lift = if version >= Version::V4 {
        "Set delivery-limit: -1 in"
    } else {
        "Remove delivery-limit from"
    };
    match (source, policy) {
        (Source::Argument, _) => {
            "No policy can lift an argument: dead-letter to a queue without x-delivery-limit".into()
        }
        (Source::OperatorPolicy, _) => format!("{lift} that operator policy"),
        (_, Some(policy)) if policy.is_managed() => {
            "Leave the queue out of the flow that sets its policy, with queues.exclude, and give \
             it a policy with no limit (delivery-limit: -1 from RabbitMQ 4.0)"
                .into()
        }
        (_, Some(policy)) => format!("{lift} its policy {:?}", policy.name),
        (_, None) => format!("{lift} a policy for it"),
    }
}

impl Site {
    pub fn find(vhost: Snapshot, name: &str) -> Result<Self, Unsafe> {
        let Some(queue) = vhost.queues.iter().find(|queue| queue.name == name).cloned() else {
            let similar = closest(name, vhost.queues.iter().map(|queue| queue.name.as_str()));
            let similar = similar.map(String::from);
            return Err(Unsafe::NotFound { vhost: vhost.vhost, queue: name.into(), similar });
        };
        if !QueueType::EXPIRING.contains(&queue.kind) {
            return Err(Unsafe::Type(queue.name));
        }
        if queue.temporary {
            return Err(Unsafe::Temporary(queue.name));
        }
        let delivery_limit = EffectivePolicy::of(&vhost, &queue).settings.delivery_limit;
        Ok(Self { vhost, queue, delivery_limit })
    }

    /// Whether messages can be taken and put back any number of times.
    pub fn allow_looking(&self) -> Result<(), Unsafe> {
        self.refuse(self.delivery_limit)
    }

    /// Whether a message outlives a replay that is killed with it in hand.
    pub fn allow_replay(&self) -> Result<(), Unsafe> {
        self.refuse(self.delivery_limit.filter(|limit| limit.value == 0))
    }

    fn refuse(&self, limit: Option<Setting<u64>>) -> Result<(), Unsafe> {
        let Some(limit) = limit else { return Ok(()) };
        let (queue, version) = (self.queue.name.clone(), self.vhost.version);
        let policy = EffectivePolicy::of(&self.vhost, &self.queue).policy().cloned().map(Box::new);
        Err(Unsafe::DeliveryLimit { queue, limit, version, policy })
    }

    /// `None` if there is no such queue.
    pub fn settings_of(&self, name: &str) -> Option<Settings> {
        let queue = self.vhost.queues.iter().find(|queue| queue.name == name)?;
        Some(EffectivePolicy::of(&self.vhost, queue).settings)
    }
}
