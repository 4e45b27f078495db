//! Events for what only the counts show: a rescue queue that fills, and a queue at its limit.
//!
//! Counts hover, so a flow gets one Event for each episode, however often they cross the line in it.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use super::events::Event;
use crate::{
    cluster::EventKind,
    model::RESCUE_QUEUE,
    plan::{FlowId, Load, State},
};

/// An episode is over once it has not been seen for this long.
const QUIET: Duration = Duration::from_secs(600);

/// When each flow was last seen in an episode.
#[derive(Default)]
struct Episodes(HashMap<FlowId, Instant>);

impl Episodes {
    fn end_quiet(&mut self, now: Instant) {
        self.0.retain(|_, seen| now.duration_since(*seen) < QUIET);
    }

    /// Returns whether this starts one.
    fn see(&mut self, flow: &FlowId, now: Instant) -> bool {
        self.0.insert(flow.clone(), now).is_none()
    }
}

/// For one vhost.
#[derive(Default)]
pub struct LoadEvents {
    /// The last known size of the rescue queue.
    rescued: u64,
    filling: Episodes,
    full: Episodes,
}

pub type Loads<'a> = BTreeMap<&'a FlowId, &'a Load>;

impl LoadEvents {
    pub fn observe(&mut self, loads: &Loads, now: Instant) -> Vec<(FlowId, Event)> {
        let mut events = self.on_rescue(loads, now);
        events.extend(self.on_limit(loads, now));
        events
    }

    fn on_rescue(&mut self, loads: &Loads, now: Instant) -> Vec<(FlowId, Event)> {
        self.filling.end_quiet(now);
        let counted = loads.iter().find_map(|(flow, load)| Some((*flow, load.rescued?)));
        let Some((first_flow, rescued)) = counted else { return Vec::new() };
        if rescued <= std::mem::replace(&mut self.rescued, rescued) {
            return Vec::new();
        }
        let feeds = |load: &Load| matches!(load.state, Some(State::Rescuing | State::Diverted));
        let mut flows: Vec<_> =
            loads.iter().filter(|(_, load)| feeds(load)).map(|(flow, _)| (*flow).clone()).collect();
        let whose = if flows.is_empty() { "this or another queue's" } else { "this flow's" };
        if flows.is_empty() {
            // The count lags, so it may still grow after the route of an episode is mended.
            flows.push(self.filling.0.keys().min().unwrap_or(first_flow).clone());
        }
        let note = format!(
            "the queue {RESCUE_QUEUE:?} is filling with dead letters that had no route, and holds \
             {rescued}: mend {whose} route, then send them on with `flowexp dead-letters replay \
             --onward`"
        );
        flows.retain(|flow| self.filling.see(flow, now));
        flows.into_iter().map(|flow| (flow, warning("MessagesRescued", note.clone()))).collect()
    }

    fn on_limit(&mut self, loads: &Loads, now: Instant) -> Vec<(FlowId, Event)> {
        self.full.end_quiet(now);
        let events = loads.iter().filter_map(|(flow, load)| {
            let queue = load.full_queue.as_ref().filter(|_| self.full.see(flow, now))?;
            let note = format!(
                "the queue {queue:?} has reached its limit, and refuses or dead-letters messages: \
                 add consumers, raise the limit, or take it off for a while with `flowexp lift`"
            );
            Some(((*flow).clone(), warning("LimitReached", note)))
        });
        events.collect()
    }
}

fn warning(reason: &str, note: String) -> Event {
    Event { kind: EventKind::Warning, reason: reason.into(), note }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows the flows `a` and `b` once a minute, and returns each Event's minute and flow.
    fn told(minutes: impl IntoIterator<Item = [Load; 2]>) -> Vec<String> {
        let ids = ["a", "b"].map(|name| FlowId { namespace: "shop".into(), name: name.into() });
        let (mut events, start, mut told) = (LoadEvents::default(), Instant::now(), Vec::new());
        for (loads, minute) in minutes.into_iter().zip(0..) {
            let now = start + Duration::from_secs(60 * minute);
            let new = events.observe(&ids.iter().zip(&loads).collect(), now);
            told.extend(new.iter().map(|(flow, _)| format!("{minute} {}", flow.name)));
        }
        told
    }

    fn rescued(count: u64, state_of_b: Option<State>) -> [Load; 2] {
        [None, state_of_b].map(|state| Load { state, rescued: Some(count), ..Load::default() })
    }

    #[test]
    fn a_queue_that_hovers_at_its_limit_is_told_once_and_again_after_a_quiet_time() {
        let is_full = |minute: u64| minute < 30 && minute % 2 == 1 || minute == 45;
        let load =
            |minute| Load { full_queue: is_full(minute).then(|| "q".into()), ..Load::default() };
        assert_eq!(told((0..50).map(|minute| [load(minute), Load::default()])), ["1 a", "45 a"]);
    }

    #[test]
    fn a_filling_rescue_queue_is_told_to_the_flow_that_feeds_it() {
        let broken = [0, 3, 0, 4].map(|count| rescued(count, Some(State::Diverted)));
        assert_eq!(told(broken.into_iter().chain([rescued(9, None)])), ["1 b"]);
    }

    #[test]
    fn with_no_broken_flow_one_is_told_and_messages_that_only_stay_are_no_news() {
        let counts = [5; 20].into_iter().chain([6]);
        assert_eq!(told(counts.map(|count| rescued(count, None))), ["0 a", "20 a"]);
    }
}
