//! One exchange: which of its bindings match a dead letter, and what its alternate is.

use std::{cell::OnceCell, collections::HashMap};

use super::{
    Binding, Cause, Definition, Keys, Nets, Version,
    reach::Truth,
    topic::{self, Trie},
};

/// What routing can know of a dead letter.
#[derive(Clone, Copy)]
pub struct DeadLetter<'a> {
    pub key: &'a str,
    pub queue: &'a str,
    pub cause: Cause,
    /// `None` in a proof, which does without the safety net.
    pub nets: Option<&'a Nets>,
}

/// An index is built on first use: dead letters pass few of the exchanges, and seldom the big ones.
pub enum Matcher {
    Direct(OnceCell<HashMap<String, Vec<usize>>>),
    Topic(OnceCell<Trie>),
    Fanout,
    Headers,
    /// It picks exactly one of its bindings, by a hash of the key.
    ModulusHash,
    Plugin,
}

pub struct Node<'a> {
    pub matcher: Matcher,
    pub bindings: Vec<&'a Binding>,
    pub alternates: Alternates<'a>,
}

/// An exchange's alternate, or its lack of one. There are several only where policies tie.
pub type Alternates<'a> = Vec<Option<&'a str>>;

impl Matcher {
    pub fn new(kind: &str, version: Version) -> Self {
        match kind {
            "direct" => Self::Direct(OnceCell::new()),
            "topic" => Self::Topic(OnceCell::new()),
            "fanout" => Self::Fanout,
            "headers" => Self::Headers,
            "x-modulus-hash" if version >= Version::V4_3 => Self::ModulusHash,
            _ => Self::Plugin,
        }
    }
}

impl<'a> Node<'a> {
    pub fn has_alternate(&self) -> bool {
        self.alternates.iter().any(Option::is_some)
    }

    /// The keys that can pass one of its bindings.
    pub fn keys_of(&self, binding: &'a Binding) -> Keys<'a> {
        let key = binding.routing_key.as_str();
        match self.matcher {
            Matcher::Topic(_) if topic::has_wildcard(key) => Keys::Matching(key),
            Matcher::Direct(_) | Matcher::Topic(_) => Keys::Exactly(key),
            Matcher::Fanout | Matcher::Headers | Matcher::ModulusHash | Matcher::Plugin => {
                Keys::ANY
            }
        }
    }

    /// The bindings that match for certain, and those that may.
    pub fn matching(&self, letter: DeadLetter) -> (Vec<&'a Binding>, Vec<&'a Binding>) {
        let headers = |wanted| {
            let bindings = self.bindings.iter().copied();
            bindings.filter(|binding| match_headers(&binding.arguments, letter) == wanted).collect()
        };
        let keys = self.bindings.iter().map(|binding| binding.routing_key.as_str());
        let at = |positions: &[usize]| positions.iter().map(|&at| self.bindings[at]).collect();
        match &self.matcher {
            Matcher::Direct(by_key) => {
                let by_key = by_key.get_or_init(|| {
                    let mut by_key: HashMap<_, Vec<_>> = HashMap::new();
                    keys.zip(0..)
                        .for_each(|(key, at)| by_key.entry(key.into()).or_default().push(at));
                    by_key
                });
                (at(by_key.get(letter.key).map_or(&[], Vec::as_slice)), vec![])
            }
            Matcher::Topic(trie) => {
                (at(&trie.get_or_init(|| Trie::new(keys)).matching(letter.key)), vec![])
            }
            Matcher::Fanout => (self.bindings.clone(), vec![]),
            Matcher::Headers => (headers(Truth::Yes), headers(Truth::Maybe)),
            Matcher::ModulusHash | Matcher::Plugin => (vec![], self.bindings.clone()),
        }
    }
}

fn match_headers(arguments: &Definition, letter: DeadLetter) -> Truth {
    let mode = arguments.text("x-match").unwrap_or("all");
    let tests = arguments
        .iter()
        .filter(|(name, _)| *name != "x-match")
        .filter(|(name, _)| mode.ends_with("-with-x") || !name.starts_with("x-"))
        .map(|(name, value)| match (name.as_str(), value.as_str()) {
            ("x-last-death-reason", Some(reason)) => (reason == <&str>::from(letter.cause)).into(),
            ("x-last-death-queue", Some(queue)) => (queue == letter.queue).into(),
            _ => Truth::Maybe,
        });
    if mode.starts_with("any") {
        tests.max().unwrap_or(Truth::No)
    } else {
        tests.min().unwrap_or(Truth::Yes)
    }
}
