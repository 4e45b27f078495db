//! Policy patterns: unanchored PCRE, matched against the bytes of a name.

use std::collections::BTreeSet;

use pcre2::bytes::Regex;

use super::prefix::{METACHARACTERS, Rest, analyse, prefixes};

/// Newer brokers give up on a match after this many steps; older ones stall instead.
const STEP_LIMIT: u32 = 50_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("is not a valid regular expression: {0}")]
    Syntax(String),
    #[error(
        "backtracks too much on a name like {0:?}: start it with ^, and remove its nested or \
         overlapping repetition"
    )]
    Runaway(String),
}

/// A valid pattern. It holds no compiled code, which would cost 20 KiB for each of thousands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    source: String,
    /// Every match starts with this.
    prefix: String,
    rest: Rest,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, PatternError> {
        // PCRE limits how deeply groups nest, and the analysis, which recurses, relies on that.
        let has_groups = source.contains('(');
        if has_groups {
            compile(source, STEP_LIMIT)?;
        }
        let (prefix, rest) = analyse(source);
        if rest == Rest::AskPcre && !has_groups {
            compile(source, STEP_LIMIT)?;
        }
        Ok(Self { source: source.into(), prefix, rest })
    }

    /// The pattern that matches `name` and nothing else.
    pub fn exactly(name: &str) -> Self {
        let source = format!(r"^{}\z", Self::escape(name));
        Self { source, prefix: name.into(), rest: Rest::Nothing }
    }

    pub fn escape(text: &str) -> String {
        let mut escaped = String::with_capacity(text.len() + 8);
        for c in text.chars() {
            if METACHARACTERS.contains(c) {
                escaped.push('\\');
            }
            escaped.push(c);
        }
        escaped
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// The text that every match starts with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether it is a plain name or prefix.
    pub fn is_literal(&self) -> bool {
        self.rest != Rest::AskPcre
    }

    /// Whether it is plain to see that it matches every name that starts with `prefix`.
    pub fn matches_all_from(&self, prefix: &str) -> bool {
        self.rest == Rest::Anything && prefix.starts_with(&self.prefix)
    }

    pub fn is_match(&self, name: &str) -> bool {
        !self.select(&NameIndex::new([name])).is_empty()
    }

    /// The positions of the matching names. As on the broker, a runaway match is no match.
    pub fn select(&self, names: &NameIndex) -> Vec<usize> {
        self.outcomes(names, STEP_LIMIT).filter_map(Result::ok).collect()
    }

    /// Like [`Self::select`], but a runaway match is an error.
    pub fn try_select(&self, names: &NameIndex) -> Result<Vec<usize>, PatternError> {
        self.outcomes(names, STEP_LIMIT).collect()
    }

    /// Fails if matching one of `names` takes more than `steps`.
    pub fn check_cost(&self, names: &NameIndex, steps: u32) -> Result<(), PatternError> {
        self.outcomes(names, steps).try_for_each(|outcome| outcome.map(drop))
    }

    fn outcomes(
        &self,
        names: &NameIndex,
        steps: u32,
    ) -> impl Iterator<Item = Result<usize, PatternError>> {
        let (mut regex, mut starts_anywhere) = (None, false);
        let runs = match self.rest {
            Rest::Nothing => vec![names.equal_to(&self.prefix)],
            Rest::AskPcre if self.prefix.is_empty() => {
                let prefixes = prefixes(&self.source);
                starts_anywhere = prefixes == [""];
                prefixes.iter().map(|prefix| names.starting_with(prefix)).collect()
            }
            _ => vec![names.starting_with(&self.prefix)],
        };
        runs.into_iter().flatten().filter_map(move |&(name, position)| {
            if self.rest != Rest::AskPcre {
                return Some(Ok(position));
            }
            let regex = regex.get_or_insert_with(|| {
                let whole = starts_anywhere.then(|| over_whole_name(&self.source, steps));
                whole.flatten().or_else(|| compile(&self.source, steps).ok())
            });
            let regex = regex.as_ref()?;
            match regex.is_match(name.as_bytes()) {
                Ok(matched) => matched.then_some(Ok(position)),
                Err(_) => Some(Err(PatternError::Runaway(name.into()))),
            }
        })
    }
}

/// PCRE counts steps afresh at each starting position, so an unanchored pattern could take 255
/// times the limit. This is the same pattern as one attempt, unless that would change its meaning
/// or it is one attempt already.
fn over_whole_name(source: &str, steps: u32) -> Option<Regex> {
    let refers_to_itself = ["(*", "(?R", "(?0", r"\G", r"\g"].iter().any(|it| source.contains(it));
    let is_anchored =
        (source.starts_with('^') || source.starts_with(".*")) && !source.contains('|');
    let wrapped = (!refers_to_itself && !is_anchored).then(|| format!("^(?s:.*?)(?:{source})"))?;
    compile(&wrapped, steps).ok()
}

fn compile(source: &str, steps: u32) -> Result<Regex, PatternError> {
    Regex::new(&format!("(*LIMIT_MATCH={steps}){source}")).map_err(|error| {
        let text = error.to_string();
        // The library's offset counts the step limit too, so only its last clause is shown.
        PatternError::Syntax(text.rsplit(": ").next().unwrap_or_default().into())
    })
}

/// Names in order, so that an anchored pattern looks only at those that can match.
pub struct NameIndex<'a>(Vec<(&'a str, usize)>);

impl<'a> NameIndex<'a> {
    pub fn new(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut entries: Vec<_> = names.into_iter().zip(0..).collect();
        entries.sort_unstable();
        Self(entries)
    }

    /// The positions at which `name` was given.
    pub fn positions(&self, name: &str) -> impl Iterator<Item = usize> {
        self.equal_to(name).iter().map(|entry| entry.1)
    }

    pub fn positions_from(&self, prefix: &str) -> impl Iterator<Item = usize> {
        self.starting_with(prefix).iter().map(|entry| entry.1)
    }

    /// Only the names at `positions`, which all start with `prefix`, and keep their positions.
    pub fn narrowed(&self, prefix: &str, positions: &BTreeSet<usize>) -> Self {
        let run = self.starting_with(prefix).iter();
        Self(run.filter(|(_, at)| positions.contains(at)).copied().collect())
    }

    fn equal_to(&self, name: &str) -> &[(&'a str, usize)] {
        self.run_from(name, |other| other == name)
    }

    fn starting_with(&self, prefix: &str) -> &[(&'a str, usize)] {
        self.run_from(prefix, |name| name.starts_with(prefix))
    }

    fn run_from(&self, first: &str, belongs: impl Fn(&str) -> bool) -> &[(&'a str, usize)] {
        let rest = &self.0[self.0.partition_point(|(name, _)| *name < first)..];
        &rest[..rest.partition_point(|(name, _)| belongs(name))]
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, string::string_regex, test_runner::RngSeed};

    use super::*;

    #[test]
    fn an_exact_pattern_matches_only_its_name() {
        for name in ["a.b", "a|b", "(?#x/y)", r"a\E", "100% [é]", "a$", "{1}"] {
            let pattern = Pattern::exactly(name);
            assert_eq!(Pattern::new(pattern.as_str()).unwrap(), pattern);
            let regex = compile(pattern.as_str(), STEP_LIMIT).unwrap();
            assert!(regex.is_match(name.as_bytes()).unwrap());
            assert!(!regex.is_match(format!("{name}x").as_bytes()).unwrap());
        }
    }

    #[test]
    fn a_runaway_match_is_cut_short() {
        let name = format!("{}!", "a".repeat(40));
        let names = NameIndex::new([name.as_str()]);
        let outcome = Pattern::new("^(a+)+$").unwrap().try_select(&names);
        assert_eq!(outcome, Err(PatternError::Runaway(name.clone())));
    }

    #[test]
    fn steps_are_counted_over_a_whole_name() {
        let pattern = Pattern::new(&format!("{}(?!)", ".?".repeat(12))).unwrap();
        let cost = |name: &str| pattern.try_select(&NameIndex::new([name]));
        assert_eq!(cost(&"a".repeat(12)), Ok(vec![]));
        assert!(cost(&"a".repeat(200)).is_err());
    }

    #[test]
    fn groups_that_nest_without_end_are_a_syntax_error() {
        for start in ["", "^a", "^a|"] {
            let outcome = Pattern::new(&format!("{start}{}|", "(".repeat(200_000)));
            assert!(matches!(outcome, Err(PatternError::Syntax(_))), "{start}");
        }
    }

    const ITEM: &str = r"a|b|é|\\\.|\.|\*|\?|\+|\||\|\^|\(|\)|\$|\{0\}|\[[a|]\]|\\[EQ]|\(\?[#i]\)";

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 6000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn the_shortcuts_agree_with_pcre(
            source in string_regex(&format!(r"\^?({ITEM}|\(\?[:!=]\^?({ITEM}){{0,3}}\)){{0,6}}")).unwrap(),
            name in "[abAé.|]{1,4}",
        ) {
            match (Pattern::new(&source), compile(&source, STEP_LIMIT)) {
                (Ok(pattern), Ok(regex)) => {
                    prop_assert_eq!(pattern.is_match(&name), regex.is_match(name.as_bytes())?);
                }
                (ours, theirs) => prop_assert_eq!(ours.is_ok(), theirs.is_ok()),
            }
        }
    }
}
