//! Reading a vhost over the management API.

use std::collections::{HashMap, HashSet};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error as _},
};
use serde_json::Value;

use super::{BrokerError, Management, http::is_addressable};
use crate::model::{
    Backlog, Binding, Definition, Policy, Queue, QueueType, Scope, Snapshot, Version, key,
};

/// How much a snapshot says about each backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Counts,
    /// [`Self::Full`] if any policy or queue has a byte limit or `expires`.
    WhereLimited,
    /// Bytes and consumers too, at the price of one slow request.
    Full,
}

impl Detail {
    fn needs_statistics(self, snapshot: &Snapshot) -> bool {
        let Snapshot { queues, policies, operator_policies, version, .. } = snapshot;
        let sets = |key: &str| {
            let by_policy = |policy: &Policy| policy.definition.contains_key(key);
            let argument = format!("x-{key}");
            policies.iter().chain(operator_policies).any(by_policy)
                || queues.iter().any(|queue| queue.arguments.contains_key(&argument))
        };
        // Only the statistics tell a delayed retry from a held dead letter.
        let may_be_delayed = || queues.iter().any(|it| it.backlog.is_some_and(|it| it.held > 0));
        self == Self::Full
            || self == Self::WhereLimited && (sets(key::MAX_BYTES) || sets(key::EXPIRES))
            || *version >= Version::V4_3 && may_be_delayed()
    }
}

/// What a queue does not know, being new, down or of another type, is absent, null or "".
#[derive(Deserialize)]
struct QueueRow {
    name: String,
    #[serde(rename = "type")]
    kind: QueueType,
    #[serde(default)]
    arguments: Definition,
    exclusive: Option<Value>,
    auto_delete: Option<Value>,
    durable: Option<Value>,
    state: Option<Value>,
    members: Option<Value>,
    online: Option<Value>,
    policy: Option<String>,
    messages: Option<Value>,
    messages_ready: Option<Value>,
    messages_unacknowledged: Option<Value>,
}

/// RabbitMQ 3.13 can repeat a field in a row, which a struct refuses and a map does not.
struct Row<T>(T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Row<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        serde_json::from_value(Value::deserialize(from)?).map(Self).map_err(D::Error::custom)
    }
}

#[derive(Deserialize)]
struct StatisticsRow {
    name: String,
    messages: Option<Value>,
    message_bytes: Option<Value>,
    messages_delayed: Option<Value>,
    consumers: Option<Value>,
}

fn count(field: &Option<Value>) -> Option<u64> {
    field.as_ref()?.as_u64()
}

impl QueueRow {
    /// A quorum queue with no leader reports 0 messages, and on 3.13 still calls itself running.
    fn has_no_leader(&self) -> bool {
        let nodes = |list: &Option<Value>| Some(list.as_ref()?.as_array()?.len());
        let nodes = nodes(&self.online).zip(nodes(&self.members));
        self.kind == QueueType::Quorum
            && (nodes.is_some_and(|(online, members)| online * 2 <= members)
                || self.state.as_ref().is_some_and(|state| state == "minority" || state == "down"))
    }
}

impl From<QueueRow> for Queue {
    fn from(row: QueueRow) -> Self {
        let counts = count(&row.messages)
            .zip(count(&row.messages_ready))
            .zip(count(&row.messages_unacknowledged))
            .filter(|_| !row.has_no_leader());
        let backlog =
            counts.map(|((total, ready), unacked)| Backlog::from_counts(total, ready, unacked));
        let QueueRow { name, kind, arguments, policy, .. } = row;
        let temporary = [row.exclusive, row.auto_delete].contains(&Some(true.into()));
        let transient = row.durable == Some(false.into());
        let policy = policy.filter(|name| !name.is_empty());
        Self { name, kind, temporary, transient, arguments, policy, backlog }
    }
}

impl StatisticsRow {
    /// Statistics lag behind the counts, so they give only the size of an average message.
    fn add_to(&self, backlog: &mut Backlog) {
        let size_of = |messages: u64| match messages {
            0 => Some(0),
            _ => {
                let total = u128::from(count(&self.message_bytes)?) * u128::from(messages);
                total.checked_div(count(&self.messages)?.into())?.try_into().ok()
            }
        };
        backlog.consumers = count(&self.consumers);
        (backlog.bytes, backlog.total_bytes) = (size_of(backlog.ready), size_of(backlog.total()));
        backlog.delayed = count(&self.messages_delayed).unwrap_or(0).min(backlog.held);
        backlog.held -= backlog.delayed;
    }
}

impl Management {
    /// Five requests, however many flows there are. If any fails there is no snapshot.
    pub async fn snapshot(&self, vhost: &str, detail: Detail) -> Result<Snapshot, BrokerError> {
        self.snapshot_of(vhost, detail, &Scope::All).await
    }

    /// The same with only some bindings, and a request more for each exchange or queue in `scope`.
    ///
    /// Queues are read before exchanges and bindings, so none is seen without its route.
    pub async fn snapshot_of(
        &self,
        vhost: &str,
        detail: Detail,
        scope: &Scope,
    ) -> Result<Snapshot, BrokerError> {
        let brief = [("columns", "name,type,arguments"), ("disable_stats", "true")];
        let mut snapshot = Snapshot {
            vhost: vhost.into(),
            version: self.version().await?,
            lacks_death_headers: false,
            policies: self.list("policies", vhost, &[]).await?,
            operator_policies: self.list("operator-policies", vhost, &[]).await?,
            queues: self.queues(vhost).await?,
            exchanges: self.list("exchanges", vhost, &brief).await?,
            bindings: self.bindings(vhost, scope).await?,
        };
        self.add_silent_queues(&mut snapshot).await?;
        snapshot.lacks_death_headers = self.lacks_death_headers(&snapshot).await;
        snapshot.bindings.retain(|binding| !binding.source.is_empty());
        if detail.needs_statistics(&snapshot) {
            self.add_statistics(&mut snapshot).await?;
        }
        Ok(snapshot)
    }

    /// At least those in `scope`, and the default exchange's.
    async fn bindings(&self, vhost: &str, scope: &Scope) -> Result<Vec<Binding>, BrokerError> {
        let query = [("columns", "source,destination,destination_type,routing_key,arguments")];
        let (exchanges, queues) = match scope {
            Scope::Only { out_of_exchanges: exchanges, into_queues: queues }
                if exchanges.iter().chain(queues).all(|name| is_addressable(name)) =>
            {
                (exchanges, queues)
            }
            _ => return self.list("bindings", vhost, &query).await,
        };
        let mut bindings = Vec::new();
        for exchange in exchanges.iter().map(String::as_str).chain(["amq.default"]) {
            let path = ["exchanges", vhost, exchange, "bindings", "source"];
            bindings.append(&mut self.list_at(&path, &query).await?);
        }
        for queue in queues {
            let into: Vec<Binding> =
                self.list_at(&["queues", vhost, queue, "bindings"], &query).await?;
            let is_new = |it: &Binding| !it.source.is_empty() && !exchanges.contains(&it.source);
            bindings.extend(into.into_iter().filter(is_new));
        }
        Ok(bindings)
    }

    /// The listing with counts asks each queue, and leaves out without a word one that is slow to
    /// answer or whose node is booting. The default exchange's bindings give those away.
    async fn add_silent_queues(&self, snapshot: &mut Snapshot) -> Result<(), BrokerError> {
        let listed: HashSet<_> = snapshot.queues.iter().map(|queue| &queue.name).collect();
        let bound = snapshot.bindings.iter().filter(|binding| binding.source.is_empty());
        let mut silent: HashSet<_> =
            bound.map(|b| &b.destination).filter(|q| !listed.contains(q)).collect();
        if silent.is_empty() {
            return Ok(());
        }
        let query = [
            ("disable_stats", "true"),
            ("columns", "name,type,arguments,exclusive,auto_delete,durable"),
        ];
        let stored: Vec<QueueRow> = self.list("queues", &snapshot.vhost, &query).await?;
        let mut found: Vec<_> = stored.into_iter().map(Queue::from).collect();
        // Most often they were only declared between two requests, and answer now.
        if found.iter().any(|queue| !queue.temporary && silent.contains(&queue.name)) {
            found.splice(..0, self.queues(&snapshot.vhost).await?);
        }
        snapshot.queues.extend(found.into_iter().filter(|queue| silent.remove(&queue.name)));
        Ok(())
    }

    pub async fn queues(&self, vhost: &str) -> Result<Vec<Queue>, BrokerError> {
        // Only this listing has the current policy and counts; the full one lags by seconds.
        let columns = "name,type,arguments,exclusive,auto_delete,durable,policy,state,members,online,\
                       messages,messages_ready,messages_unacknowledged";
        let query =
            [("disable_stats", "true"), ("enable_queue_totals", "true"), ("columns", columns)];
        let rows: Vec<Row<QueueRow>> = self.list("queues", vhost, &query).await?;
        let mut queues: Vec<_> = rows.into_iter().map(|row| Queue::from(row.0)).collect();
        // One whose node is just going down can be listed both as running and as down.
        queues.sort_by(|a, b| a.name.cmp(&b.name));
        queues.dedup_by(|a, b| a.name == b.name);
        Ok(queues)
    }

    async fn add_statistics(&self, snapshot: &mut Snapshot) -> Result<(), BrokerError> {
        let query = [("columns", "name,messages,message_bytes,messages_delayed,consumers")];
        let rows: Vec<StatisticsRow> = self.list("queues", &snapshot.vhost, &query).await?;
        let rows: HashMap<_, _> = rows.iter().map(|row| (&row.name, row)).collect();
        for queue in &mut snapshot.queues {
            if let Some((backlog, row)) = queue.backlog.as_mut().zip(rows.get(&queue.name)) {
                row.add_to(backlog);
            }
        }
        Ok(())
    }

    async fn list<T: DeserializeOwned>(
        &self,
        what: &str,
        vhost: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, BrokerError> {
        self.list_at(&[what, vhost], query).await
    }

    /// The second segment is the vhost. A listing for a missing exchange or queue is just empty.
    async fn list_at<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, BrokerError> {
        self.get(path, query).await.map_err(|error| match error {
            BrokerError::NotFound => BrokerError::VhostNotFound(path[1].into()),
            other => other,
        })
    }
}
