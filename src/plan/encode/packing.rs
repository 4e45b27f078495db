//! Many names in one alternative: `^orders\.(?:eu|us)\.jobs\z`.
//!
//! Every policy slows every policy write, so thousands of names must not take hundreds of them.

use crate::model::METACHARACTERS;

/// Splits escaped text into its characters, each with its backslash. `None` at the first that is
/// not literal.
fn characters(mut text: &str) -> impl Iterator<Item = Option<&str>> {
    std::iter::from_fn(move || {
        let mut chars = text.chars();
        let (length, is_literal) = match (chars.next()?, chars.next()) {
            ('\\', Some(escaped)) if METACHARACTERS.contains(escaped) => (2, true),
            (first, _) => (first.len_utf8(), !METACHARACTERS.contains(first)),
        };
        let (character, rest) = text.split_at(length);
        text = rest;
        Some(is_literal.then_some(character))
    })
}

/// The escaped characters of the one name that `pattern` matches, if it is written as a name.
pub fn literal(pattern: &str) -> Option<Vec<&str>> {
    characters(pattern.strip_prefix('^')?.strip_suffix(r"\z")?).collect()
}

/// One pattern for two or more [`literal`] names.
pub fn pack(names: &[Vec<&str>]) -> String {
    let (first, shortest) = (&names[0], names.iter().map(Vec::len).min().unwrap_or(0));
    let head = (0..shortest).take_while(|&at| names.iter().all(|it| it[at] == first[at])).count();
    let ends_alike =
        |&back: &usize| names.iter().all(|it| it[it.len() - back] == first[first.len() - back]);
    let tail = (1..=shortest - head).take_while(ends_alike).count();
    let middles: Vec<_> = names.iter().map(|name| name[head..name.len() - tail].concat()).collect();
    let (head, tail) = (first[..head].concat(), first[first.len() - tail..].concat());
    format!(r"^{head}(?:{}){tail}\z", middles.join("|"))
}

/// The reverse: a pattern for each name. `None` for any other pattern.
pub fn unpack(pattern: &str) -> Option<Vec<String>> {
    fn literal_start(text: &str) -> (&str, &str) {
        text.split_at(characters(text).map_while(|it| it.map(str::len)).sum())
    }
    let (head, rest) = literal_start(pattern.strip_prefix('^')?);
    let (mut middles, mut rest) = (Vec::new(), rest.strip_prefix("(?:")?);
    let tail = loop {
        let (middle, after) = literal_start(rest);
        middles.push(middle);
        match after.strip_prefix('|') {
            Some(next) => rest = next,
            None => break after.strip_prefix(')')?,
        }
    };
    let is_name = literal_start(tail).1 == r"\z" && middles.len() > 1;
    is_name.then(|| middles.iter().map(|middle| format!("^{head}{middle}{tail}")).collect())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_set, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::model::Pattern;

    const NAME: &str = r"[az.|()\\é#]{1,4}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn packed_names_match_only_themselves_and_unpack(names in btree_set(NAME, 2..5), other in NAME) {
            let patterns: Vec<_> = names.iter().map(|it| Pattern::exactly(it).as_str().to_owned()).collect();
            let packed = pack(&Vec::from_iter(patterns.iter().map(|it| literal(it).unwrap())));
            let regex = pcre2::bytes::Regex::new(&packed)?;
            for name in names.iter().chain([&other]) {
                prop_assert_eq!(regex.is_match(name.as_bytes())?, names.contains(name));
                prop_assert_eq!(Pattern::new(&packed)?.is_match(name), names.contains(name));
            }
            prop_assert_eq!(unpack(&packed), Some(patterns));
        }
    }
}
