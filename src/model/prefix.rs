//! What the names that a pattern matches must start with, so that PCRE need not be asked of all.

pub const METACHARACTERS: &str = r"\^$.|?*+()[]{}#";

/// What may follow the prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    Anything,
    Nothing,
    AskPcre,
}

/// Finds the literal text after `^`, which spares most patterns the regular expression engine.
pub fn analyse(source: &str) -> (String, Rest) {
    if matches!(source, "" | "." | ".*" | ".+" | ".*$" | "^.+" | "^.+$") {
        return (String::new(), Rest::Anything);
    }
    let Some(mut rest) = source.strip_prefix('^') else {
        return (String::new(), Rest::AskPcre);
    };
    let mut prefix = String::new();
    loop {
        let mut chars = rest.chars();
        match (chars.next(), chars.clone().next()) {
            (Some('\\'), Some(c)) if c.is_ascii_punctuation() => prefix.extend(chars.next()),
            (Some(c), _) if !METACHARACTERS.contains(c) => prefix.push(c),
            _ => break,
        }
        rest = chars.as_str();
    }
    match rest {
        "" | ".*" | ".*$" => return (prefix, Rest::Anything),
        // `$` also allows a final line break, but brokers strip those from names.
        "$" | r"\z" => return (prefix, Rest::Nothing),
        _ if rest.contains('|') && end_of_alternative(rest) != Some(rest.len()) => prefix.clear(),
        // A quantifier, perhaps behind a comment or an empty quote, takes the last character.
        _ if rest.starts_with(['?', '*', '{', '\\', '(']) => drop(prefix.pop()),
        _ => {}
    }
    (prefix, Rest::AskPcre)
}

/// Texts of which every match starts with one, and none with two. It sees into alternatives, so a
/// shared policy costs what its members would alone.
pub fn prefixes(source: &str) -> Vec<String> {
    let mut found = Vec::new();
    if collect(source, false, &mut found).is_none() {
        return vec![String::new()];
    }
    found.sort_unstable();
    found.dedup_by(|longer, shorter| longer.starts_with(shorter.as_str()));
    found
}

/// `None` if a match may start with anything.
fn collect(mut source: &str, at_start: bool, found: &mut Vec<String>) -> Option<()> {
    loop {
        let end = end_of_alternative(source)?;
        collect_one(&source[..end], at_start, found)?;
        match source[end..].strip_prefix('|') {
            Some(rest) => source = rest,
            None => return Some(()),
        }
    }
}

fn collect_one(mut source: &str, mut anchored: bool, found: &mut Vec<String>) -> Option<()> {
    loop {
        if let Some(rest) = source.strip_prefix('^') {
            (source, anchored) = (rest, true);
        } else if source.starts_with("(?#") || source.starts_with("(?!") {
            source = &source[end_of_item(source)?..];
        } else if source.starts_with("(?:") && end_of_item(source)? == source.len()
            || source.starts_with("(?=") && source[end_of_item(source)?..].starts_with("(?!")
        {
            return collect(&source[3..], anchored, found);
        } else {
            return anchored.then(|| found.push(analyse(&format!("^{source}")).0));
        }
    }
}

/// Where the next `|` or `)` outside any group stands, or else the end.
fn end_of_alternative(source: &str) -> Option<usize> {
    let mut at = 0;
    while at < source.len() && !source[at..].starts_with(['|', ')']) {
        at += end_of_item(&source[at..])?;
    }
    Some(at)
}

/// The length of the character, escape, class or group that `source` starts with. `None` for
/// whatever changes how the rest is read, such as `(?i)` and `\Q`.
fn end_of_item(source: &str) -> Option<usize> {
    match source.as_bytes() {
        [b'\\', b'Q' | b'c', ..] | [b'(', b'*', ..] => None,
        [b'\\', ..] => Some(source.ceil_char_boundary(2)),
        [b'[', ..] => {
            let end = source.find(']')?;
            let inside = source[1..end].trim_start_matches('^');
            let plain = !inside.is_empty() && !inside.contains(['[', '\\']);
            plain.then_some(end + 1)
        }
        [b'(', b'?', b'#', ..] => Some(source.find(')')? + 1),
        [b'(', b'?', kind, ..] if !b":!=".contains(kind) => None,
        [b'(', ..] => {
            let mut at = 0;
            while !source[at..].starts_with(')') {
                at += 1 + end_of_alternative(source.get(at + 1..)?)?;
            }
            Some(at + 1)
        }
        _ => Some(source.ceil_char_boundary(1)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_policy_has_the_prefixes_of_its_members() {
        let shared =
            r"(?#a/b)^b\.x\z|(?#a/c)(?:^c[0-9]+)|(?#a/d)^(?!d\.dead\z)(?:^d\.)|(?#a/e)^c1\z";
        assert_eq!(prefixes(shared), ["b.x", "c", "d."]);
        assert_eq!(prefixes(r"(?#a/b)^(?=(?:^b\.))(?!.*?(?:x))"), ["b."]);
        for open in ["^a|b", "^a(?i)|^b", r"^a\Q|^b", "(?:^a)?", "^(?=a)?b", "^a[]|]|^b"] {
            assert_eq!(prefixes(open), [""], "{open}");
        }
    }
}
