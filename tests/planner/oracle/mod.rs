//! The judge of the property tests. It shares no logic with the planner, the gate or the model: it
//! follows dead letters to where they rest, and knows what each queue really holds.

mod broker;

use flowexp::{
    model::{Cause, Policy, Snapshot},
    plan::{Flow, Include, Mode, Spec},
};

pub use broker::{Effect, effects};
use broker::{End, State, matches, route};

/// What a queue really holds, whatever its counts say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    pub ready: u64,
    pub unacknowledged: u64,
    pub held: u64,
    /// Some of them arrived under a TTL.
    pub stamped: bool,
}

impl Contents {
    pub fn total(&self) -> u64 {
        self.ready + self.unacknowledged + self.held
    }
}

/// One way in which a message is lost.
#[derive(Debug)]
struct Way {
    origin: usize,
    cause: Cause,
    key: String,
    bound: Option<i64>,
    deaths: Vec<(usize, Cause)>,
    cycle_from: Option<usize>,
}

impl Way {
    fn is_no_worse_than(&self, other: &Self) -> bool {
        (self.origin, self.cause, &self.key) == (other.origin, other.cause, &other.key)
            && self.bound.unwrap_or(i64::MAX) >= other.bound.unwrap_or(i64::MAX)
    }
}

pub struct Oracle<'a> {
    pub snapshot: &'a Snapshot,
    pub flows: &'a [Flow],
    /// One for each queue.
    pub contents: &'a [Contents],
    /// Also counts a cycle that another queue closes, which harms only messages with a deadline,
    /// and sending dead letters to a loss that is not flowexp's.
    pub is_cautious: bool,
}

impl Oracle<'_> {
    /// What is wrong with going from the policies `before` to the snapshot's.
    pub fn breach_by_write(&self, before: &[Policy]) -> Option<String> {
        let chosen = self.chosen();
        let [old, new] = [before, &self.snapshot.policies].map(|it| self.state(it, &chosen));
        if old.effects == new.effects && old.alternates().eq(new.alternates()) {
            return None;
        }
        let (known, ways) = (self.ways(&old), self.ways(&new));
        let mut added =
            ways.iter().filter(|way| !known.iter().any(|old| way.is_no_worse_than(old)));
        let by_setting =
            added.find(|way| !self.is_accepted(way, &new) || self.exposes(way, &old, &new));
        let stranded = ways.iter().find(|way| self.strands(way, &known, &old, &new));
        let at_once =
            (0..self.contents.len()).find_map(|queue| self.harm_at_once(queue, &old, &new));
        let lost = by_setting.map(|way| format!("a new loss: {way:?}"));
        lost.or(stranded.map(|way| format!("waiting messages lose their route: {way:?}")))
            .or(at_once)
    }

    /// A setting of an active flow that kills with no route, once all writes are made.
    pub fn breach_at_rest(&self) -> Option<String> {
        let chosen = self.chosen();
        let state = self.state(&self.snapshot.policies, &chosen);
        let foreign = self.state(&self.foreign_policies(), &chosen);
        let is_flowexps = |way: &&Way| {
            let (queue, cause) = way.deaths[way.deaths.len() - 1];
            let is_watched = self.specs_on(queue).all(|(flow, _)| flow.mode != Mode::Suspended);
            let inherited = foreign.effects[queue].iter().map(|effect| effect.bound(cause));
            let is_own = |it: &Effect| {
                it.is_managed
                    && it.bound(cause).is_some()
                    && inherited.clone().all(|bound| bound != it.bound(cause))
            };
            is_watched && state.effects[queue].iter().all(is_own)
        };
        let ways = self.ways(&state);
        let breach = ways.iter().filter(is_flowexps).find(|way| !self.is_accepted(way, &state));
        breach.map(|way| format!("in force with no route: {way:?}"))
    }

    fn state<'s>(&'s self, policies: &[Policy], chosen: &'s [String]) -> State<'s> {
        State {
            snapshot: self.snapshot,
            policies: policies.to_vec(),
            effects: effects(self.snapshot, policies),
            chosen,
        }
    }

    fn chosen(&self) -> Vec<String> {
        let specs = self.flows.iter().filter(|it| it.mode != Mode::Deleting).flat_map(Flow::specs);
        specs.filter_map(|spec| Some(spec.dead_letter_queue()?.into())).collect()
    }

    fn foreign_policies(&self) -> Vec<Policy> {
        let foreign = self.snapshot.policies.iter().filter(|it| !it.name.starts_with("flowexp-"));
        foreign.cloned().collect()
    }

    /// The keys that are known to come: its bindings', or else its name.
    fn keys(&self, queue: usize) -> Vec<&str> {
        let name = &self.snapshot.queues[queue].name;
        // A wait queue holds what its origin has rejected.
        let mut origins = self.snapshot.queues.iter();
        if let Some(origin) =
            origins.position(|it| name.starts_with(&format!("flowexp.{}.", it.name)))
        {
            return self.keys(origin);
        }
        let bindings = self
            .snapshot
            .bindings
            .iter()
            .filter(|it| it.destination == *name && !it.source.starts_with("flowexp."));
        let keys: Vec<_> = bindings
            .map(|it| if ["", "#"].contains(&&*it.routing_key) { "any" } else { &it.routing_key })
            .collect();
        if keys.is_empty() { vec![name] } else { keys }
    }

    fn ways(&self, state: &State) -> Vec<Way> {
        let mut ways = Vec::new();
        for (origin, effects) in state.effects.iter().enumerate() {
            for (effect, cause) in
                effects.iter().flat_map(|it| Cause::DEAD_LETTERED.map(|cause| (it, cause)))
            {
                let bound = effect.bound(cause);
                let can_die = bound.is_some() || matches!(cause, Cause::Expired | Cause::Rejected);
                for key in self.keys(origin).into_iter().filter(|_| can_die) {
                    for end in state.follow(origin, effect, cause, key) {
                        if let End::Dropped { deaths, cycle_from } = end {
                            ways.push(Way {
                                origin,
                                cause,
                                key: key.into(),
                                bound,
                                deaths,
                                cycle_from,
                            });
                        }
                    }
                }
            }
        }
        ways
    }

    /// The accepted specs that select a queue.
    fn specs_on(&self, queue: usize) -> impl Iterator<Item = (&Flow, &Spec)> {
        let live = self.flows.iter().filter(|flow| flow.mode != Mode::Deleting);
        let applied = live.filter_map(|flow| Some((flow, flow.applied.as_deref()?)));
        applied.filter(move |(_, spec)| self.selects(spec, queue))
    }

    fn selects(&self, spec: &Spec, queue: usize) -> bool {
        let (queue, selector) = (&self.snapshot.queues[queue], &spec.queues);
        let included = match &selector.include {
            Include::Names(names) => names.contains(&queue.name),
            Include::Pattern(pattern) => matches(pattern.as_str(), &queue.name),
        };
        included
            && selector.kind.is_none_or(|kind| kind == queue.kind)
            && selector.exclude.as_ref().is_none_or(|it| !matches(it.as_str(), &queue.name))
    }

    fn is_accepted(&self, way: &Way, state: &State) -> bool {
        let last = way.deaths.len() - 1;
        let discards = |at: usize| {
            let (queue, cause) = way.deaths[at];
            // A pattern never takes the dead-letter queue of a flow whose queues it also takes.
            let sender = at
                .checked_sub(1)
                .map(|before| way.deaths[before].0)
                .filter(|&it| self.is_routed_by_flow(it, state));
            self.specs_on(queue).any(|(flow, spec)| {
                let is_pattern =
                    matches!(spec.queues.include, Include::Pattern(_)) && flow.mode == Mode::Active;
                spec.discard.contains(&cause)
                    && !(is_pattern && sender.is_some_and(|it| self.selects(spec, it)))
            })
        };
        // Every retry loop drops what dies in it of a cause that nobody set.
        let is_retry_loop =
            way.cycle_from == Some(0) && (way.bound.is_none() || way.bound == Some(20));
        let is_discarded = discards(0) || (way.cycle_from.unwrap_or(last)..=last).any(discards);
        let is_inherited = !(self.is_cautious && last > 0) && self.is_inherited(way, state.chosen);
        is_discarded || is_retry_loop || is_inherited
    }

    fn is_routed_by_flow(&self, queue: usize, state: &State) -> bool {
        let mut routes = self.specs_on(queue).filter_map(|(_, spec)| spec.dead_letter.as_ref());
        !self.snapshot.queues[queue].arguments.contains_key("x-dead-letter-exchange")
            && routes.any(|route| {
                state.effects[queue].iter().all(|it| {
                    it.is_managed
                        && it.exchange.as_ref() == Some(&route.exchange)
                        && it.key == route.routing_key
                })
            })
    }

    /// Whether the queue that drops it does so without flowexp too.
    fn is_inherited(&self, way: &Way, chosen: &[String]) -> bool {
        let foreign = self.state(&self.foreign_policies(), chosen);
        let (queue, cause) = way.deaths[way.deaths.len() - 1];
        let is_origin = way.deaths.len() == 1;
        foreign.effects[queue].iter().any(|effect| {
            let refuses =
                cause == Cause::Maxlen && !is_origin && effect.is_classic && !effect.drops_head;
            let key = if is_origin { &way.key } else { "any" };
            let as_soon = match is_origin {
                true => effect.bound(cause).unwrap_or(i64::MAX) <= way.bound.unwrap_or(i64::MAX),
                false => effect.bound(cause).is_some(),
            };
            as_soon
                && (refuses
                    || foreign
                        .follow(queue, effect, cause, key)
                        .iter()
                        .any(|end| *end != End::Rests))
        })
    }

    /// Whether the write uncovers an inherited setting where flowexp already sent dead letters.
    fn exposes(&self, way: &Way, old: &State, new: &State) -> bool {
        let [.., (sender, _), (queue, cause)] = way.deaths[..] else { return false };
        let is_discarded = self.specs_on(queue).any(|(_, spec)| spec.discard.contains(&cause));
        way.cycle_from.is_none()
            && !is_discarded
            && old.effects[sender] == new.effects[sender]
            && new.effects[sender].iter().all(|effect| effect.is_managed)
            && old.effects[queue].iter().all(|effect| effect.bound(cause).is_none())
    }

    /// Whether messages that wait now would be dropped as they leave their queue, and were not.
    fn strands(&self, way: &Way, known: &[Way], old: &State, new: &State) -> bool {
        let contents = self.contents[way.origin];
        let at_stake = match way.cause {
            Cause::Expired => contents.total() > 0 && contents.stamped,
            Cause::Rejected => contents.total() > 0,
            _ => false,
        };
        let is_own_change = old.effects[way.origin] != new.effects[way.origin];
        // The net catches the dead letters of queues that are not flowexp's only by the way.
        let is_concerned = is_own_change || old.effects[way.origin].iter().any(|it| it.is_managed);
        at_stake
            && (way.deaths.len() == 1 && is_concerned
                || way.cycle_from == Some(0) && (is_own_change || self.is_cautious))
            && !known
                .iter()
                .filter(|it| !self.is_cautious || it.deaths.len() == 1 || it.cycle_from == Some(0))
                .any(|it| (it.origin, it.cause, &it.key) == (way.origin, way.cause, &way.key))
    }

    fn is_approved(&self, queue: usize) -> bool {
        // The flow that it leaves may approve too.
        let any = |flow: &Flow| flow.wanted.as_ref().is_ok_and(|spec| spec.approval.granted);
        self.specs_on(queue).any(|(_, spec)| spec.approval.granted)
            || self.flows.iter().any(|flow| {
                flow.mode == Mode::Active && any(flow) && flow.applied == flow.wanted.clone().ok()
            })
    }

    /// What the write destroys in a queue at once. Where policies tie, one harmless way will do,
    /// as the broker could have taken the others before.
    fn harm_at_once(&self, queue: usize, old: &State, new: &State) -> Option<String> {
        let (olds, news) = (&old.effects[queue], &new.effects[queue]);
        let harm = |before: &Effect, after: &Effect| self.harm(queue, before, after, new);
        let worst =
            |harms: Vec<Option<&'static str>>| harms.into_iter().collect::<Option<Vec<_>>>()?.pop();
        let coming = news.iter().filter(|it| !olds.contains(it));
        let going = olds.iter().filter(|it| !news.contains(it));
        let by_order =
            coming.clone().flat_map(|n| olds.iter().map(move |o| (o, n))).find(|(o, n)| {
                let over = n.length.is_some_and(|limit| {
                    self.contents[queue].ready as i64 > limit
                        && o.length.is_none_or(|old| old > limit)
                });
                n.is_classic && o.drops_head && !n.drops_head && over
            });
        let found = (coming.map(|n| worst(olds.iter().map(|o| harm(o, n)).collect())))
            .chain(going.map(|o| worst(news.iter().map(|n| harm(o, n)).collect())))
            .flatten()
            .find(|_| !self.is_approved(queue))
            .or(by_order.map(|_| "a limit comes in under the old overflow mode"));
        found.map(|harm| format!("{harm} in {}", self.snapshot.queues[queue].name))
    }

    fn harm(
        &self,
        queue: usize,
        old: &Effect,
        new: &Effect,
        state: &State,
    ) -> Option<&'static str> {
        let (contents, total) = (self.contents[queue], self.contents[queue].total() as i64);
        let acts_anew =
            |limit| old.drops_head != new.drops_head || old.length.is_none_or(|old| old > limit);
        let limit = new.length.filter(|&limit| acts_anew(limit));
        let was_full =
            !old.drops_head && old.length.is_some_and(|limit| contents.ready as i64 >= limit);
        let foreign = self.foreign_policies();
        let is_shadowed = |spec: &Spec| {
            let name = &self.snapshot.queues[queue].name;
            foreign
                .iter()
                .any(|it| it.priority >= spec.priority.into() && matches(&it.pattern, name))
        };
        let flow_routes =
            self.specs_on(queue).filter(|(_, spec)| !is_shadowed(spec)).any(|(_, spec)| {
                spec.dead_letter
                    .as_ref()
                    .is_some_and(|it| Some(&it.exchange) == new.exchange.as_ref())
            });
        match limit {
            _ if old.holds
                && !new.holds
                && (total > 0 || new.is_managed && flow_routes && !self.is_spared(queue)) =>
            {
                Some("dead letters in flight are deleted")
            }
            Some(limit)
                if new.drops_head
                    && total > limit
                    && !self.has_room(new, total - limit, queue, state) =>
            {
                Some("the backlog is evicted and lost")
            }
            Some(limit) if !new.drops_head && total >= limit && !was_full => {
                Some("every publish is refused")
            }
            _ if new.expires.is_some()
                && old.expires.is_none()
                && total > 0
                && contents.unacknowledged == 0 =>
            {
                Some("the queue is deleted")
            }
            _ => None,
        }
    }

    /// Whether only patterns select it, which may have left it alone as a dead-letter queue.
    fn is_spared(&self, queue: usize) -> bool {
        let is_destination = |spec: &Spec| {
            let route = spec.dead_letter.iter();
            route
                .flat_map(|it| {
                    self::route(
                        self.snapshot,
                        &[],
                        &it.exchange,
                        it.routing_key.as_deref().unwrap_or("k"),
                        Cause::Expired,
                    )
                })
                .any(|it| it == queue)
        };
        self.flows.iter().flat_map(Flow::specs).any(is_destination)
    }

    fn has_room(&self, effect: &Effect, excess: i64, origin: usize, state: &State) -> bool {
        let Some(exchange) = &effect.exchange else { return false };
        let ends = route(
            self.snapshot,
            &state.policies,
            exchange,
            effect.key.as_deref().unwrap_or("forgotten"),
            Cause::Maxlen,
        );
        ends.into_iter().any(|end| {
            let fits = |it: &Effect| {
                it.bound(Cause::Maxlen)
                    .is_none_or(|limit| self.contents[end].total() as i64 + excess <= limit)
            };
            let lasts =
                |it: &Effect| it.expires.is_none() && (it.ttl.is_none() || it.exchange.is_some());
            end != origin
                && !self.snapshot.queues[end].temporary
                && state.effects[end].iter().all(|it| fits(it) && lasts(it))
        })
    }
}
