//! One alternative in a shared policy's pattern, such as `(?#shop/orders)^orders\z`.

use std::fmt;

use super::packing;
use crate::{
    model::{Pattern, Policy},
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
    /// The exchange is on a route, and has the safety net.
    Net,
    /// Someone else edited it in.
    Stray,
}

impl Tag {
    pub fn flow(&self) -> Option<&FlowId> {
        match self {
            Self::Flow(id) | Self::Draining(id) => Some(id),
            Self::Shield | Self::Net | Self::Stray => None,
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
            None if text == "net" => Some(Self::Net),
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

    /// The one name that it matches, if it is by name.
    pub fn name(&self) -> Option<String> {
        Some(packing::literal(&self.pattern)?.iter().filter_map(|it| it.chars().last()).collect())
    }

    /// One pattern for all. Names with the same tag share an alternative.
    pub fn join<'a>(members: impl IntoIterator<Item = &'a Self>) -> String {
        let mut alternatives: Vec<(&Self, Vec<Vec<&str>>)> = Vec::new();
        for member in members {
            let name = packing::literal(&member.pattern).filter(|_| member.tag != Tag::Stray);
            let alike = alternatives
                .iter_mut()
                .find(|(it, names)| !names.is_empty() && it.tag == member.tag);
            match (name, alike) {
                (Some(name), Some((_, names))) => names.push(name),
                (name, _) => alternatives.push((member, Vec::from_iter(name))),
            }
        }
        let written = alternatives.iter().map(|(first, names)| match names.len() {
            0 | 1 => first.to_string(),
            _ => Self { tag: first.tag.clone(), pattern: packing::pack(names) }.to_string(),
        });
        written.collect::<Vec<_>>().join("|")
    }

    pub fn split(mut pattern: &str) -> Vec<Self> {
        let separator = format!("|{TAG_START}");
        let mut members = Vec::new();
        while let Some(end) = pattern.find(&separator) {
            members.extend(Self::parse(&pattern[..end]));
            pattern = &pattern[end + 1..];
        }
        members.extend(Self::parse(pattern));
        members
    }

    fn parse(text: &str) -> Vec<Self> {
        let tagged = text.strip_prefix(TAG_START).and_then(|rest| rest.split_once(')'));
        let parsed = tagged.and_then(|(tag, pattern)| Some((Tag::parse(tag)?, pattern)));
        let (tag, pattern) = parsed.unwrap_or((Tag::Stray, text));
        let names = packing::unpack(pattern).filter(|_| tag != Tag::Stray);
        let patterns = names.unwrap_or_else(|| vec![pattern.into()]).into_iter();
        patterns.map(|pattern| Self { tag: tag.clone(), pattern }).collect()
    }
}

/// Whether it is some owner's safety net.
pub fn is_net(policy: &Policy) -> bool {
    policy.is_managed() && policy.pattern.starts_with("(?#net)")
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
            Tag::Net => write!(f, "{TAG_START}net)")?,
            Tag::Stray => {}
        }
        f.write_str(&self.pattern)
    }
}
