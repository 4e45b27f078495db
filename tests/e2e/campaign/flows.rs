//! Flows that come, change and go at random, and what the broker must have as a result.

use fastrand::Rng;
use flowexp_lab::{Method, Namespace, QueueType, Vhost};
use serde_json::{Value, json};

use super::estate::{Group, QUEUES, Queue};
use crate::scene::{SECRET, via, with};

const MISSING_EXCHANGE: &str = "dlx.missing";

#[derive(Clone, Copy, Debug, PartialEq)]
struct Spec {
    ttl: Option<u64>,
    limit: Option<(u64, &'static str)>,
    exchange: &'static str,
}

/// A place for one flow: over a group by pattern or, above that, over one queue by name.
struct Slot {
    name: String,
    group: Group,
    queue: Option<Queue>,
    wanted: Option<Spec>,
    /// The last wanted spec that had a route.
    in_force: Option<Spec>,
}

pub struct Flows {
    namespace: Namespace,
    vhost: String,
    slots: Vec<Slot>,
    pub changes: usize,
}

impl Flows {
    pub fn new(namespace: &Namespace, vhost: &str) -> Self {
        let slot = |name, group, queue| Slot { name, group, queue, wanted: None, in_force: None };
        let by_pattern = Group::ALL.map(|group| slot(group.to_string(), group, None));
        let by_name = QUEUES.map(|queue| slot(queue.name.into(), queue.group, Some(queue)));
        let slots = by_pattern.into_iter().chain(by_name).collect();
        Self { namespace: namespace.clone(), vhost: vhost.into(), slots, changes: 0 }
    }

    /// The positions of all flows, in random order.
    pub fn shuffled(&self, rng: &mut Rng) -> Vec<usize> {
        let mut positions: Vec<_> = (0..self.slots.len()).collect();
        rng.shuffle(&mut positions);
        positions
    }

    /// Creates, edits or deletes a flow, unless its deletion is still under way.
    pub async fn change(&mut self, position: usize, rng: &mut Rng) {
        let slot = &mut self.slots[position];
        let flow = self.namespace.flow(&slot.name);
        if slot.wanted.is_none() && flow.find().await.is_some() {
            return;
        }
        self.changes += 1;
        if slot.wanted.is_some() && rng.u8(..4) == 0 {
            (slot.wanted, slot.in_force) = (None, None);
            return flow.delete().await;
        }
        let spec = slot.draw(rng);
        slot.wanted = Some(spec);
        if spec.exchange != MISSING_EXCHANGE {
            slot.in_force = Some(spec);
        }
        let queues = match slot.queue {
            Some(queue) => json!({"names": [queue.name]}),
            None => json!({"pattern": format!(r"^{}\.", slot.group)}),
        };
        let limit = spec.limit.map(|(count, mode)| json!({"messages": count, "overflow": mode}));
        let mut manifest = json!({
            "rabbitmqClusterReference": via(SECRET),
            "vhost": self.vhost,
            "queues": queues,
            "messageTTL": spec.ttl.map(|ttl| format!("{ttl}ms")),
            "limit": limit,
            "deadLetter": {"exchange": spec.exchange},
        });
        if slot.group == Group::Bare {
            manifest["deadLetter"]["strategy"] = "at-most-once".into();
        }
        manifest.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        flow.apply(manifest).await;
    }

    /// For the control run: settings like the flows', written as plain policies.
    pub async fn write_policies(&mut self, vhost: &Vhost, rng: &mut Rng) {
        for slot in &mut self.slots {
            slot.in_force = Some(Spec { exchange: slot.group.exchanges()[0], ..slot.draw(rng) });
        }
        for queue in QUEUES {
            vhost.policy(queue.name, queue.name, 1, self.definition(queue)).await;
        }
    }

    pub fn governs(&self, queue: Queue) -> bool {
        self.layers(queue).next().is_some()
    }

    /// Approves what waits for it. No approval excuses a loss: the ledger knows nothing of them.
    async fn approve(&self, flows: &Value) {
        for flow in flows.as_array().into_iter().flatten() {
            let ready = named(&flow["status"]["conditions"], "/type", "Ready");
            let token = &flow["status"]["approvalToken"];
            if ready["reason"] == "ApprovalRequired" && token.is_string() {
                let name = flow["metadata"]["name"].as_str().unwrap();
                let patch = json!({"metadata": {"annotations": {"flowexp.io/approve": token}}});
                // A deleted flow may be gone by now.
                let path = format!("{}/{name}", self.path());
                self.namespace.cluster().call(Method::PATCH, &path, patch).await.found();
            }
        }
    }

    fn path(&self) -> String {
        self.namespace.path("flowexp.io/v1alpha1", "flowexpirations")
    }

    /// Whether each queue has what its flows ask for, and each flow's status is as it should be.
    pub async fn check(&self, vhost: &Vhost) -> Result<(), String> {
        let list =
            self.namespace.cluster().call(Method::GET, &self.path(), Value::Null).await.json();
        self.approve(&list["items"]).await;
        for (queue, mut found) in QUEUES.into_iter().zip(definitions(vhost).await) {
            let mut expected = self.definition(queue);
            // The broker's default, whether or not it is spelled out.
            found.as_object_mut().unwrap().retain(|_, value| value != "at-most-once");
            if !self.governs(queue) {
                // A residue may keep these for as long as the queue is not seen empty.
                for definition in [&mut expected, &mut found] {
                    let keys = definition.as_object_mut().unwrap();
                    keys.retain(|key, _| key != "overflow" && !key.starts_with("dead-letter"));
                }
            }
            if found != expected {
                return Err(format!("{} has {found}, not {expected}", queue.name));
            }
        }
        for slot in &self.slots {
            let Some(wanted) = slot.wanted else { continue };
            let flow = named(&list["items"], "/metadata/name", &slot.name);
            let ready = named(&flow["status"]["conditions"], "/type", "Ready");
            let is_sound = wanted.exchange != MISSING_EXCHANGE;
            let reason = if is_sound { "Applied" } else { "DeadLetterExchangeMissing" };
            if ready["reason"] != reason
                || ready["observedGeneration"] != flow["metadata"]["generation"]
            {
                return Err(format!("{} is {ready}, not {reason}", slot.name));
            }
        }
        Ok(())
    }

    /// Worked out here, with no help from the planner.
    fn definition(&self, queue: Queue) -> Value {
        let mut definition = queue.group.base();
        for spec in self.layers(queue) {
            definition["dead-letter-exchange"] = spec.exchange.into();
            if let Some(ttl) = spec.ttl {
                definition["message-ttl"] = ttl.into();
            }
            if let Some((count, mode)) = spec.limit {
                definition = with(definition, json!({"max-length": count, "overflow": mode}));
            }
        }
        let holds = queue.kind == QueueType::Quorum && queue.group != Group::Bare;
        if holds && self.governs(queue) {
            definition["overflow"] = "reject-publish".into();
            definition["dead-letter-strategy"] = "at-least-once".into();
        }
        definition
    }

    fn layers(&self, queue: Queue) -> impl Iterator<Item = Spec> {
        let over = move |slot: &&Slot| slot.queue.map_or(slot.group == queue.group, |q| q == queue);
        self.slots.iter().filter(over).filter_map(|slot| slot.in_force)
    }
}

impl Slot {
    /// Now and then the spec has no route, and must be refused.
    fn draw(&self, rng: &mut Rng) -> Spec {
        // No edit leaves `at-least-once`: approving that would be consent to a loss.
        let is_classic = self.queue.is_some_and(|queue| queue.kind == QueueType::Classic);
        let may_drop = is_classic || matches!(self.group, Group::Bare | Group::Exposed);
        let drops = may_drop && rng.bool();
        let overflow = if drops { "drop-head" } else { "reject-publish" };
        let is_unsound = self.queue.is_some() && self.group != Group::Exposed && rng.u8(..8) == 0;
        let exchange = *rng.choice(self.group.exchanges()).unwrap();
        Spec {
            ttl: rng.choice([None, Some(200), Some(500), Some(1000), Some(2000)]).unwrap(),
            limit: rng.choice([None, None, Some((10, overflow)), Some((30, overflow))]).unwrap(),
            exchange: if is_unsound { MISSING_EXCHANGE } else { exchange },
        }
    }
}

/// The definition that the broker applies to each of [`QUEUES`].
async fn definitions(vhost: &Vhost) -> [Value; QUEUES.len()] {
    let queues = vhost.current_queues().await.into();
    let policies = vhost.policies().await.into();
    QUEUES.map(|queue| {
        let name = named(&queues, "/name", queue.name)["policy"].as_str().unwrap_or_default();
        let definition = &named(&policies, "/name", name)["definition"];
        if definition.is_null() { json!({}) } else { definition.clone() }
    })
}

fn named<'a>(list: &'a Value, field: &str, name: &str) -> &'a Value {
    let mut items = list.as_array().into_iter().flatten();
    items.find(|item| item.pointer(field).is_some_and(|it| it == name)).unwrap_or(&Value::Null)
}
