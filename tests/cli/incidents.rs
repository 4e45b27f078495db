//! What `lift` and `replay --onward` refuse before they ask a server.

use crate::kit::run;

#[test]
fn a_mistake_is_named_with_its_way_out() {
    for (line, cause) in [
        ("lift orders", "--for <DURATION>|--end"),
        ("lift orders --for 1h --end", "cannot be used with"),
        ("lift orders --for 8d", "from 1s to 7d"),
        ("lift orders --for 0s", "from 1s to 7d"),
        ("lift orders --for soon", "like 30m or 2h"),
        ("lift fe/orders --for 1h", "the name alone"),
        ("lift orders --for 1h --kubeconfig missing", "--kubeconfig PATH"),
        ("dead-letters replay --onward --queue dead", "--queue flowexp.rescue"),
    ] {
        let refused = run(line, &[]);
        assert!(refused.status == 2 && refused.err.contains(cause), "{line}: {}", refused.err);
    }
}
