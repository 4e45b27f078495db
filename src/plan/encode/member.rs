//! One alternative in a shared policy's pattern, such as `(?#shop/orders)^orders\z`.

use std::fmt;

use crate::{
    model::Pattern,
    plan::{FlowId, Spec},
};

/// Newer brokers refuse a longer pattern.
pub const MAX_PATTERN_BYTES: usize = 1024;

/// No member holds this anywhere but at its start: users' patterns are checked, names escaped.
const TAG_START: &str = "(?#";

/// Why a member is there. The broker keeps it, so ownership survives the loss of all status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tag {
    Flow(FlowId),
    /// The queue has left this flow, and keeps its route until it is empty.
    Draining(FlowId),
    /// The queue holds dead letters or retries, and is kept from broad policies and flows.
    Shield,
    /// Someone else edited it in.
    Stray,
}

impl Tag {
    pub fn flow(&self) -> Option<&FlowId> {
        match self {
            Self::Flow(id) | Self::Draining(id) => Some(id),
            Self::Shield | Self::Stray => None,
        }
    }

    pub fn is_draining(&self) -> bool {
        matches!(self, Self::Draining(_))
    }

    fn parse(text: &str) -> Option<Self> {
        let id = |text: &str| text.split_once('/').map(|(space, name)| FlowId::new(space, name));
        match text.strip_prefix("left:") {
            Some(rest) => id(rest).map(Self::Draining),
            None if text == "kept" => Some(Self::Shield),
            None => id(text).map(Self::Flow),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    pub tag: Tag,
    pub pattern: String,
}

impl Member {
    pub fn by_name(tag: Tag, queue: &str) -> Self {
        Self { tag, pattern: Pattern::exactly(queue).as_str().into() }
    }

    pub fn is_by_name(&self) -> bool {
        self.pattern.ends_with(r"\z")
    }

    pub fn names(&self, queue: &str) -> bool {
        self.pattern == Pattern::exactly(queue).as_str()
    }

    /// Whether it takes its queues for `flow`.
    pub fn is_of(&self, flow: &FlowId) -> bool {
        matches!(&self.tag, Tag::Flow(id) if id == flow)
    }

    pub fn join<'a>(members: impl IntoIterator<Item = &'a Self>) -> String {
        members.into_iter().map(Self::to_string).collect::<Vec<_>>().join("|")
    }

    pub fn split(mut pattern: &str) -> Vec<Self> {
        let separator = format!("|{TAG_START}");
        let mut members = Vec::new();
        while let Some(end) = pattern.find(&separator) {
            members.push(Self::parse(&pattern[..end]));
            pattern = &pattern[end + 1..];
        }
        members.push(Self::parse(pattern));
        members
    }

    fn parse(text: &str) -> Self {
        let tagged = text.strip_prefix(TAG_START).and_then(|rest| rest.split_once(')'));
        let parsed = tagged.and_then(|(tag, pattern)| Some((Tag::parse(tag)?, pattern)));
        let (tag, pattern) = parsed.unwrap_or((Tag::Stray, text));
        Self { tag, pattern: pattern.into() }
    }
}

/// Whether the flow's pattern, with its tag and exclusions, is short enough for any broker.
pub fn fits_in_a_policy(flow: &FlowId, spec: &Spec) -> bool {
    spec.queues.as_pattern(spec.dead_letter_queue()).is_none_or(|pattern| {
        Member { tag: Tag::Flow(flow.clone()), pattern }.to_string().len() <= MAX_PATTERN_BYTES
    })
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tag {
            Tag::Flow(id) => write!(f, "{TAG_START}{id})")?,
            Tag::Draining(id) => write!(f, "{TAG_START}left:{id})")?,
            Tag::Shield => write!(f, "{TAG_START}kept)")?,
            Tag::Stray => {}
        }
        f.write_str(&self.pattern)
    }
}
