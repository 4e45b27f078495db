//! Reading a vhost over the management API.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{BrokerError, Management, http::is_addressable};
use crate::{
    model::{Backlog, Binding, Definition, Queue, QueueType, Scope, Snapshot},
    plan::Flow,
};

/// How much a snapshot says about each backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Counts,
    /// Bytes and consumers too, at the price of one slow request.
    Full,
}

impl Detail {
    pub fn needed_by(flows: &[Flow]) -> Self {
        if flows.iter().any(Flow::needs_statistics) { Self::Full } else { Self::Counts }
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
    policy: Option<String>,
    messages: Option<Value>,
    messages_ready: Option<Value>,
    messages_unacknowledged: Option<Value>,
}

#[derive(Deserialize)]
struct StatisticsRow {
    name: String,
    messages_ready: Option<Value>,
    message_bytes_ready: Option<Value>,
    consumers: Option<Value>,
}

fn count(field: &Option<Value>) -> Option<u64> {
    field.as_ref()?.as_u64()
}

impl From<QueueRow> for Queue {
    fn from(row: QueueRow) -> Self {
        let counts = count(&row.messages)
            .zip(count(&row.messages_ready))
            .zip(count(&row.messages_unacknowledged));
        let backlog =
            counts.map(|((total, ready), unacked)| Backlog::from_counts(total, ready, unacked));
        let QueueRow { name, kind, arguments, policy, .. } = row;
        let temporary = [row.exclusive, row.auto_delete].contains(&Some(true.into()));
        Self { name, kind, temporary, arguments, policy: policy.filter(|p| !p.is_empty()), backlog }
    }
}

impl StatisticsRow {
    /// Statistics lag behind the count, so they give only the size of an average message.
    fn bytes_of(&self, ready: u64) -> Option<u64> {
        if ready == 0 {
            return Some(0);
        }
        let total = u128::from(count(&self.message_bytes_ready)?) * u128::from(ready);
        total.checked_div(count(&self.messages_ready)?.into())?.try_into().ok()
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
            policies: self.list("policies", vhost, &[]).await?,
            operator_policies: self.list("operator-policies", vhost, &[]).await?,
            queues: self.queues(vhost, detail).await?,
            exchanges: self.list("exchanges", vhost, &brief).await?,
            bindings: self.bindings(vhost, scope).await?,
        };
        self.add_silent_queues(&mut snapshot).await?;
        snapshot.bindings.retain(|binding| !binding.source.is_empty());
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
        let query =
            [("disable_stats", "true"), ("columns", "name,type,arguments,exclusive,auto_delete")];
        let stored: Vec<QueueRow> = self.list("queues", &snapshot.vhost, &query).await?;
        let mut found: Vec<_> = stored.into_iter().map(Queue::from).collect();
        // Most often they were only declared between two requests, and answer now.
        if found.iter().any(|queue| !queue.temporary && silent.contains(&queue.name)) {
            found.splice(..0, self.queues(&snapshot.vhost, Detail::Counts).await?);
        }
        snapshot.queues.extend(found.into_iter().filter(|queue| silent.remove(&queue.name)));
        Ok(())
    }

    pub async fn queues(&self, vhost: &str, detail: Detail) -> Result<Vec<Queue>, BrokerError> {
        // Only this listing has the current policy and counts; the full one lags by seconds.
        let columns = "name,type,arguments,exclusive,auto_delete,policy,\
                       messages,messages_ready,messages_unacknowledged";
        let query =
            [("disable_stats", "true"), ("enable_queue_totals", "true"), ("columns", columns)];
        let rows: Vec<QueueRow> = self.list("queues", vhost, &query).await?;
        let mut queues: Vec<_> = rows.into_iter().map(Queue::from).collect();
        // One whose node is just going down can be listed both as running and as down.
        queues.sort_by(|a, b| a.name.cmp(&b.name));
        queues.dedup_by(|a, b| a.name == b.name);
        if detail == Detail::Full {
            let query = [("columns", "name,messages_ready,message_bytes_ready,consumers")];
            let rows: Vec<StatisticsRow> = self.list("queues", vhost, &query).await?;
            let rows: HashMap<_, _> = rows.iter().map(|row| (&row.name, row)).collect();
            for queue in &mut queues {
                if let Some((backlog, row)) = queue.backlog.as_mut().zip(rows.get(&queue.name)) {
                    backlog.consumers = count(&row.consumers);
                    backlog.bytes = row.bytes_of(backlog.ready);
                }
            }
        }
        Ok(queues)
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
