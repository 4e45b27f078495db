//! A vhost and its flows, with the planner's writes applied as a broker would apply them.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use flowexp::{
    api::FlowExpirationSpec,
    model::*,
    plan::{self, Flow, FlowId, Mode, Owner, Plan, Rejections, Request, Timers, Verdict},
};
use serde_json::{Value, from_value, json};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn new_timers() -> Timers {
    Timers::new(*START)
}

#[derive(Clone, Debug)]
pub struct World {
    pub owner: Owner,
    pub flows: Vec<Flow>,
    pub snapshot: Snapshot,
    pub rejections: Rejections,
}

pub fn owner(secret: &str) -> Owner {
    Owner::new("default", "Secret", "shop", secret)
}

pub fn resource_spec(mut spec: Value) -> FlowExpirationSpec {
    spec["rabbitmqClusterReference"] = json!({"name": "rabbit"});
    from_value(spec).unwrap()
}

impl World {
    /// It has the route `dlx` → `dead`, for any key.
    pub fn new() -> Self {
        let (flows, snapshot, rejections) = Default::default();
        let mut world = Self { owner: owner("a"), flows, snapshot, rejections };
        world.route("dlx", "dead");
        world
    }

    pub fn route(&mut self, exchange: &str, queue: &str) {
        self.queue(queue, QueueType::Classic);
        self.exchange(exchange, "fanout");
        self.bind(exchange, queue, "");
    }

    pub fn queue(&mut self, name: &str, kind: QueueType) -> &mut Queue {
        let queues = &mut self.snapshot.queues;
        queues.retain(|queue| queue.name != name);
        queues.push(Queue { backlog: Some(Backlog::default()), ..Queue::new(name, kind) });
        queues.last_mut().unwrap()
    }

    pub fn backlog(&mut self, name: &str) -> &mut Backlog {
        let queue = self.snapshot.queues.iter_mut().find(|queue| queue.name == name);
        queue.unwrap().backlog.as_mut().unwrap()
    }

    pub fn exchange(&mut self, name: &str, kind: &str) {
        self.snapshot.exchanges.push(from_value(json!({"name": name, "type": kind})).unwrap());
    }

    pub fn delete_exchange(&mut self, name: &str) {
        self.snapshot.exchanges.retain(|exchange| exchange.name != name);
        self.snapshot.bindings.retain(|binding| binding.source != name);
    }

    pub fn bind(&mut self, exchange: &str, queue: &str, key: &str) {
        let binding = json!({
            "source": exchange, "destination": queue, "destination_type": "queue", "routing_key": key,
        });
        self.snapshot.bindings.push(from_value(binding).unwrap());
    }

    pub fn policy(&mut self, name: &str, pattern: &str, priority: i32, definition: Value) {
        let policy = json!({"name": name, "pattern": pattern, "priority": priority, "definition": definition});
        self.snapshot.policies.retain(|policy| policy.name != name);
        self.snapshot.policies.push(from_value(policy).unwrap());
    }

    /// Creates or edits a flow.
    pub fn flow(&mut self, name: &str, spec: Value) {
        self.put(name, &resource_spec(spec), None);
    }

    pub fn approved_flow(&mut self, name: &str, spec: Value) {
        let spec = resource_spec(spec);
        self.put(name, &spec, Some(&spec.approval_token()));
    }

    fn put(&mut self, name: &str, spec: &FlowExpirationSpec, approval: Option<&str>) {
        let id = FlowId::new("shop", name);
        let new = Flow::new(id.clone(), spec.to_spec(&id, approval).unwrap());
        match self.flows.iter_mut().find(|flow| flow.id == id) {
            Some(flow) => (flow.wanted, flow.mode) = (new.wanted, Mode::Active),
            None => self.flows.push(new),
        }
    }

    pub fn set_mode(&mut self, name: &str, mode: Mode) {
        self.flows.iter_mut().filter(|flow| flow.id.name == name).for_each(|flow| flow.mode = mode);
    }

    pub fn plan(&self) -> Plan {
        let mut matched = self.clone();
        matched.snapshot.match_policies();
        matched.plan_with(&Timers::all_elapsed())
    }

    /// The queues name whichever policies the test has given them.
    pub fn plan_with(&self, timers: &Timers) -> Plan {
        let Self { owner, flows, snapshot, rejections } = self;
        plan::plan(Request {
            owner,
            flows,
            snapshot,
            timers,
            rejections,
            rescue_limit: plan::RESCUE_LIMIT,
        })
    }

    /// Plans on a clock that stands at `seconds`, and keeps the timers running that it needs.
    pub fn plan_at(&self, seconds: u64, timers: &mut Timers) -> Plan {
        *timers = timers.at(*START + Duration::from_secs(seconds));
        let plan = self.plan_with(timers);
        timers.keep(&plan.timers);
        plan
    }

    pub fn apply(&mut self, plan: &Plan) {
        plan.apply_to(&mut self.flows, &mut self.snapshot);
    }

    /// Plans and applies until nothing is left to do, and returns that last plan.
    pub fn settle(&mut self) -> Plan {
        self.settle_by(Self::plan)
    }

    pub fn settle_at(&mut self, seconds: u64, timers: &mut Timers) -> Plan {
        self.snapshot.match_policies();
        self.settle_by(|world| world.plan_at(seconds, timers))
    }

    fn settle_by(&mut self, mut plan: impl FnMut(&Self) -> Plan) -> Plan {
        for _ in 0..plan::MAX_STEPS {
            let plan = plan(self);
            self.apply(&plan);
            if plan.is_settled() {
                return plan;
            }
        }
        panic!("it never settles: {:#?}", plan(self).writes);
    }

    pub fn find(&self, name: &str) -> &Queue {
        self.snapshot.queues.iter().find(|queue| queue.name == name).unwrap()
    }

    /// The policies that the broker may pick for a queue: more than one if they tie.
    pub fn winners(&self, queue: &Queue) -> Vec<&Policy> {
        let mut all = rank(&self.snapshot.policies, &[queue], self.snapshot.version).remove(0);
        let top = all.first().map(|policy| policy.priority);
        all.retain(|policy| Some(policy.priority) == top);
        all
    }

    pub fn definition(&self, queue: &str) -> Value {
        self.definition_for(self.find(queue))
    }

    pub fn definition_for(&self, queue: &Queue) -> Value {
        match self.winners(queue)[..] {
            [] => Value::Null,
            [only] => json!(only.definition),
            ref tied => panic!("a tie: {tied:?}"),
        }
    }
}

pub fn verdict<'a>(plan: &'a Plan, name: &str) -> &'a Verdict {
    plan.verdicts.iter().find(|verdict| verdict.id.name == name).unwrap()
}

pub fn errors(plan: &Plan, name: &str) -> Vec<Reason> {
    let errors = verdict(plan, name).findings.iter().filter(|finding| finding.is_error());
    let mut reasons: Vec<_> = errors.map(|finding| finding.reason).collect();
    reasons.dedup();
    reasons
}

/// A flow on the queue `work` with a TTL of one second, the route `dlx` and no safety net, but for
/// `changes`.
pub fn work(changes: Value) -> Value {
    let mut spec = json!({"queues": {"names": ["work"]}, "messageTTL": "1s", "deadLetter": {"exchange": "dlx"}, "rescue": false});
    for (field, value) in changes.as_object().unwrap() {
        spec[field] = value.clone();
    }
    spec
}
