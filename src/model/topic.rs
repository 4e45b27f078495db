//! Topic binding keys: `*` stands for one word, `#` for any number of them.

use std::collections::{BTreeSet, HashMap};

/// The empty key has no words, so `*` does not match it.
pub fn words(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

pub fn has_wildcard(key: &str) -> bool {
    key.split('.').any(|word| matches!(word, "*" | "#"))
}

pub fn matches(pattern: &str, key: &str) -> bool {
    !Trie::new([pattern]).matching(key).is_empty()
}

/// Binding keys, arranged so that a look-up does not visit them all.
pub struct Trie {
    nodes: Vec<Node>,
}

#[derive(Default)]
struct Node {
    children: HashMap<Box<str>, usize>,
    /// The positions of the patterns that end here.
    ending: Vec<usize>,
}

impl Trie {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        let mut nodes = vec![Node::default()];
        for (position, pattern) in patterns.into_iter().enumerate() {
            let mut at = 0;
            for word in words(pattern) {
                let next = nodes.len();
                at = *nodes[at].children.entry(word.into()).or_insert(next);
                if at == next {
                    nodes.push(Node::default());
                }
            }
            nodes[at].ending.push(position);
        }
        Self { nodes }
    }

    /// The positions of all patterns that match `key`.
    pub fn matching(&self, key: &str) -> Vec<usize> {
        let words = words(key);
        let (mut found, mut seen, mut open) = (Vec::new(), BTreeSet::new(), vec![(0, 0)]);
        while let Some((node, read)) = open.pop() {
            if !seen.insert((node, read)) {
                continue;
            }
            let Node { children, ending } = &self.nodes[node];
            match words.get(read) {
                None => found.extend(ending),
                Some(word) => {
                    let next = [*word, "*"].into_iter().filter_map(|word| children.get(word));
                    open.extend(next.map(|&child| (child, read + 1)));
                }
            }
            if let Some(&child) = children.get("#") {
                open.extend((read..=words.len()).map(|read| (child, read)));
            }
        }
        found
    }
}

/// More work than this on one pattern, and its route counts as undecidable.
const BUDGET: usize = 4096;

/// Keys that stand for all that `pattern` matches, or `None` if it would take too many.
///
/// `fresh` occurs in no binding, so only a wildcard matches it, and would match any other word
/// too. `#` becomes up to `longest_run` words: past that, some `#` of the binding is absorbing.
pub fn samples(pattern: &[&str], fresh: &str, longest_run: usize) -> Option<Vec<String>> {
    let mut keys = vec![Vec::new()];
    for &word in pattern {
        if word == "#" {
            // The empty run comes last because it makes the least telling example.
            let runs = || (1..=longest_run).chain([0]);
            let grow = |key: Vec<_>| runs().map(move |run| [&key[..], &vec![fresh; run]].concat());
            keys = keys.into_iter().flat_map(grow).collect();
        } else {
            keys.iter_mut().for_each(|key| key.push(if word == "*" { fresh } else { word }));
        }
        if keys.len() > BUDGET {
            return None;
        }
    }
    Some(keys.iter().map(|key| key.join(".")).collect())
}

/// Patterns that together match the keys that both match, or `None` if it would take too many.
pub fn overlap<'a>(left: &[&'a str], right: &[&'a str]) -> Option<Vec<Vec<&'a str>>> {
    let mut done = Vec::new();
    let mut open = vec![(Vec::new(), left, right)];
    for _ in 0..BUDGET {
        let Some((common, left, right)) = open.pop() else { return Some(done) };
        let mut step = |word: Option<&'a str>, left, right| {
            open.push((common.iter().copied().chain(word).collect(), left, right));
        };
        match (left, right) {
            ([], []) => done.push(common),
            (["#", left_rest @ ..], ["#", right_rest @ ..]) => {
                step(Some("#"), left_rest, right);
                step(Some("#"), left, right_rest);
            }
            (hash @ ["#", after @ ..], other) | (other, hash @ ["#", after @ ..]) => {
                step(None, after, other);
                if let [word, rest @ ..] = other {
                    step(Some(word), hash, rest);
                }
            }
            (["*", left @ ..], [word, right @ ..]) | ([word, left @ ..], ["*", right @ ..]) => {
                step(Some(word), left, right);
            }
            ([word, left @ ..], [same, right @ ..]) if word == same => {
                step(Some(word), left, right)
            }
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn wildcards_match_as_on_the_broker() {
        for (pattern, key) in [("#", ""), ("a.#", "a"), ("#.b", "a.a.b"), ("a.*", "a."), ("", "")] {
            assert!(matches(pattern, key), "{pattern} {key}");
        }
        for (pattern, key) in [("*", ""), ("a.*", "a"), ("a.*", "a.b.c"), ("a*", "ab")] {
            assert!(!matches(pattern, key), "{pattern} {key}");
        }
    }

    const PATTERN: &str = r"[ab*#](\.[ab*#]){0,2}";
    const KEY: &str = r"([abc](\.[abc]){0,4})?";

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default()
        })]

        #[test]
        fn bindings_that_match_the_samples_match_every_key(
            pattern in PATTERN, bindings in prop::collection::vec(PATTERN, 1..4), key in KEY,
        ) {
            let routed = |key: &str| bindings.iter().any(|binding| matches(binding, key));
            let samples = samples(&words(&pattern), "z", 4).unwrap();
            prop_assert!(samples.iter().all(|sample| matches(&pattern, sample)));
            if samples.iter().all(|sample| routed(sample)) && matches(&pattern, &key) {
                prop_assert!(routed(&key));
            }
        }

        #[test]
        fn the_overlap_matches_what_both_match(left in PATTERN, right in PATTERN, key in KEY) {
            let common = overlap(&words(&left), &words(&right)).unwrap();
            prop_assert_eq!(
                common.iter().any(|pattern| matches(&pattern.join("."), &key)),
                matches(&left, &key) && matches(&right, &key)
            );
        }
    }
}
