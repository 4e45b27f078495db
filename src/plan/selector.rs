//! Which queues a flow takes, and the same as a pattern that is safe inside a shared policy.

use std::{collections::BTreeSet, fmt::Write};

use crate::model::{NameIndex, Pattern, PatternError, QueueType, RESERVED_PREFIX};

/// What could forge a tag, steer the whole match, or refer to a group by its number.
const UNWRAPPABLE: &str = r"\(\?[#R&(]|\(\?P[>=]|\(\?[+-]?\d|\(\*|\\[GKgk1-9]|\x00";

/// The most that a short name may cost. The broker pays it for each queue, at each policy write.
const PROBE_STEPS: u32 = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    pub include: Include,
    pub exclude: Option<Pattern>,
    pub kind: Option<QueueType>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Include {
    Names(BTreeSet<String>),
    Pattern(Pattern),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error(
        "uses a comment, verb, back reference, recursion, \\G, \\K or an open \\Q, \
         which cannot be part of a larger pattern: write it without"
    )]
    Unwrappable,
}

impl Selector {
    /// Checks a user's pattern: it must end in time, and stay within its place in a policy.
    pub fn pattern(source: &str) -> Result<Pattern, SelectorError> {
        let pattern = Pattern::new(source)?;
        if pattern.is_literal() {
            return Ok(pattern);
        }
        if Pattern::new(UNWRAPPABLE)?.is_match(source)
            || Pattern::new(&format!("(?:{source})")).is_err()
        {
            return Err(SelectorError::Unwrappable);
        }
        // Long runs that fail at the very end are what makes nested repetition run away.
        let fillers: BTreeSet<_> = source.chars().chain("a0 ".chars()).collect();
        let runs = fillers.iter().map(|filler| filler.to_string().repeat(32));
        let lead = source.split(['(', '[']).next().unwrap_or_default().replace(['^', '\\'], "");
        let probe = |run| [pattern.prefix(), &lead].map(|start| format!("{start}{run}\u{1}"));
        let probes: Vec<_> = runs.flat_map(probe).collect();
        pattern.check_cost(&NameIndex::new(probes.iter().map(String::as_str)), PROBE_STEPS)?;
        Ok(pattern)
    }

    pub fn kinds(&self) -> impl Iterator<Item = QueueType> {
        QueueType::EXPIRING.into_iter().filter(|kind| self.kind.is_none_or(|only| only == *kind))
    }

    /// The positions of the selected names, and whether a pattern ran away on any.
    ///
    /// `spared` is the flow's own dead-letter queue.
    pub(super) fn select(
        &self,
        names: &NameIndex,
        spared: Option<&str>,
    ) -> (BTreeSet<usize>, Option<PatternError>) {
        let mut runaway = None;
        let mut matches = |pattern: &Pattern, names: &NameIndex| {
            let outcome = pattern.try_select(names);
            runaway = runaway.take().or(outcome.as_ref().err().cloned());
            outcome.unwrap_or_else(|_| pattern.select(names))
        };
        let mut left_out = Vec::new();
        let (mut selected, prefix): (BTreeSet<_>, _) = match &self.include {
            Include::Names(listed) => {
                (listed.iter().flat_map(|name| names.positions(name)).collect(), "")
            }
            Include::Pattern(pattern) => {
                left_out.extend(spared.into_iter().flat_map(|name| names.positions(name)));
                if may_match_reserved(pattern) {
                    left_out.extend(names.positions_from(RESERVED_PREFIX));
                }
                (matches(pattern, names).into_iter().collect(), pattern.prefix())
            }
        };
        if let Some(exclude) = &self.exclude {
            left_out.extend(matches(exclude, &names.narrowed(prefix, &selected)));
        }
        for position in left_out {
            selected.remove(&position);
        }
        (selected, runaway)
    }

    /// One pattern for what [`Self::select`] selects, unless it selects by name.
    pub fn as_pattern(&self, spared: Option<&str>) -> Option<String> {
        let Include::Pattern(pattern) = &self.include else { return None };
        let mut guards = String::new();
        if let Some(queue) = spared.filter(|queue| pattern.is_match(queue)) {
            let _ = write!(guards, r"(?!{}\z)", Pattern::escape(queue));
        }
        if may_match_reserved(pattern) {
            let _ = write!(guards, "(?!{})", Pattern::escape(RESERVED_PREFIX));
        }
        let (source, skip) = (pattern.as_str(), if is_simple(pattern) { "" } else { ".*?" });
        Some(match &self.exclude {
            // The broker tries an exclusion on no more names than flowexp has tried it on.
            Some(exclude) => {
                format!("^(?={skip}(?:{source})){guards}(?!.*?(?:{}))", exclude.as_str())
            }
            None if guards.is_empty() => format!("(?:{source})"),
            None => format!("^{guards}{skip}(?:{source})"),
        })
    }

    /// Whether its pattern is too plain to slow down or break the others in a shared policy.
    pub(super) fn may_share(&self) -> bool {
        match &self.include {
            Include::Names(_) => true,
            Include::Pattern(pattern) => is_simple(pattern) && self.exclude.is_none(),
        }
    }

    /// A prefix such that, plain to see, it takes every queue whose name starts with it.
    pub(super) fn whole_family(&self) -> Option<&str> {
        let Include::Pattern(own) = &self.include else { return None };
        (own.matches_all_from(own.prefix()) && self.exclude.is_none()).then(|| own.prefix())
    }
}

/// Anchored, with no group or alternative.
fn is_simple(pattern: &Pattern) -> bool {
    pattern.as_str().starts_with('^') && !pattern.as_str().contains(['(', '|'])
}

fn may_match_reserved(pattern: &Pattern) -> bool {
    RESERVED_PREFIX.starts_with(pattern.prefix()) || pattern.prefix().starts_with(RESERVED_PREFIX)
}
