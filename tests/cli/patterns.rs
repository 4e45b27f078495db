//! Policy patterns that no broker would take, but a file can hold.

use crate::kit::Broker;

#[test]
fn a_pattern_nested_without_end_is_reported_and_does_not_overflow_the_stack() {
    const DEPTH: usize = 200_000;
    let (open, close) = ("(".repeat(DEPTH), ")".repeat(DEPTH));
    // After an anchor, a search for the end of the first alternative descends into each group.
    let anchored = [format!("^{open}|"), format!("^{open}a{close}|b")];
    for pattern in anchored.into_iter().chain([open]) {
        let broker = Broker::new().queue("work", "").policy("bottomless", &pattern, 1, "ttl=5");
        let run = broker.audit();
        assert!(run.status <= 2, "{}", run.err);
        assert!((run.out + &run.err).contains("bottomless"));
    }
}
