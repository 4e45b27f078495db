//! Arbitrary text into the parsers behind the planner.

use flowexp::{
    api::QuantityText,
    broker::Endpoint,
    model::{Millis, Pattern, QueueType, Version},
    plan::FlowId,
};
use proptest::{collection::vec, option, prelude::*};
use serde_json::json;

use crate::{seed::seeded, world::*};

const PATTERN: &str = r"\^?(a|b|é|\.|\\\.|\*|\?|\+|\||\(|\)|\(\?[:i!#]|\$|\[|\]|\\[QEz]|#| ){1,7}";
const NAME: &str = r"[ab.|()?#\\é $]{1,4}";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_packed_pattern_matches_exactly_what_its_flow_selects(
        pattern in PATTERN, exclude in option::of(PATTERN), names in vec(NAME, 8),
    ) {
        let spec = work(json!({"queues": {"pattern": pattern, "exclude": exclude}, "priority": 200,
            "deadLetter": {"exchange": "dlx", "queue": "dead"}}));
        if resource_spec(spec.clone()).to_spec(&FlowId::new("shop", "f"), None).is_err() {
            return Ok(());
        }
        let mut world = World::new();
        for name in &names {
            world.queue(name, QueueType::Classic);
        }
        world.flow("f", spec);
        world.flow("neighbour", work(json!({"queues": {"names": [names[0]]}})));
        world.settle();

        // The engine itself is asked, with none of the planner's shortcuts.
        let matches = |pattern: &str, name: &str| {
            pcre2::bytes::Regex::new(pattern).unwrap().is_match(name.as_bytes()).unwrap()
        };
        for name in &names {
            let selected = matches(&pattern, name) && !exclude.iter().any(|e| matches(e, name));
            let neighbours = *name == names[0];
            let on_broker = world.snapshot.policies.iter().any(|p| matches(&p.pattern, name));
            prop_assert_eq!(on_broker, selected || neighbours, "{:?}", name);
        }
    }

    #[test]
    fn whatever_is_edited_into_a_policy_is_taken_out_again(
        garbage in r"(\|\(\?#|left:|shop/f|kept|\)|\^work\\z|\PC){0,8}", at in 0..20usize,
    ) {
        let mut world = World::new();
        world.queue("work", QueueType::Classic);
        world.flow("f", work(json!({})));
        world.settle();
        let before = world.definition("work");
        let pattern = &mut world.snapshot.policies[0].pattern;
        pattern.insert_str(at.min(pattern.len()), &garbage);
        // The broker would refuse it. As a rejected case it would cut a long run short.
        if Pattern::new(pattern).is_err() {
            return Ok(());
        }
        world.settle();
        prop_assert_eq!(&world.winners(world.find("work"))[0].definition, &serde_json::from_value(before).unwrap());
    }

    #[test]
    fn no_text_makes_a_scalar_parser_panic(text in r"([0-9]{1,22}|[dhmsKMGTi.:/@]|\PC){0,6}") {
        if let Ok(duration) = text.parse::<Millis>() {
            prop_assert_eq!(duration.to_string().parse(), Ok(duration));
        }
        if let Ok(endpoint) = Endpoint::parse(&text) {
            prop_assert!(endpoint.url.username().is_empty() && endpoint.url.password().is_none());
        }
        let _ = (text.parse::<Version>(), QuantityText::Text(text).bytes());
    }
}
