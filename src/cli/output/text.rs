//! Keeping other people's names as text, wherever they are printed.

use std::{borrow::Cow, collections::HashMap, fmt::Write, hash::Hash, io};

/// What steers a terminal, breaks a line or reorders the text around it.
fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line that is safe on a terminal.
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(steers) {
        return text.into();
    }
    let shown = |c: char| if steers(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect::<String>().into()
}

/// Adds to JSON the escapes that the format allows but does not demand. The serializer has made
/// the others, and writes no character in pieces.
pub struct SafeJson<W>(pub W);

impl<W: io::Write> io::Write for SafeJson<W> {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.write_all(piece).map(|()| piece.len())
    }

    #[inline]
    fn write_all(&mut self, piece: &[u8]) -> io::Result<()> {
        let plain = piece.iter().all(|byte| *byte < 0x7f);
        if plain { self.0.write_all(piece) } else { self.0.write_all(escaped(piece).as_bytes()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn escaped(json: &[u8]) -> String {
    let shown = |c: char| if steers(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    String::from_utf8_lossy(json).chars().map(shown).collect()
}

pub fn markdown(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let mut in_word = false;
    for c in safe(text).chars() {
        match c {
            '<' => escaped.push_str("&lt;"),
            // Within a word it opens no emphasis.
            '_' if in_word => escaped.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '>' | '|' | '&' | '~' | '#' | '$' | '@' => {
                let _ = write!(escaped, "\\{c}");
            }
            _ => escaped.push(c),
        }
        in_word = c.is_alphanumeric();
    }
    escaped
}

/// For a label between double quotes.
pub fn mermaid(text: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || " .,-_/".contains(c);
    let shown = |c: char| if plain(c) { c.into() } else { format!("#{};", u32::from(c)) };
    safe(text).chars().map(shown).collect()
}

/// Such as `1 queue` and `2 policies`.
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{number} {stem}ies"),
        _ => format!("{number} {noun}s"),
    }
}

/// The values of each key, with the keys in the order in which they first come.
pub fn grouped<K: Hash + Eq, V>(entries: impl IntoIterator<Item = (K, V)>) -> Vec<(K, Vec<V>)> {
    let mut groups = HashMap::new();
    for (position, (key, value)) in entries.into_iter().enumerate() {
        groups.entry(key).or_insert((position, Vec::new())).1.push(value);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_unstable_by_key(|(_, (first, _))| *first);
    groups.into_iter().map(|(key, (_, values))| (key, values)).collect()
}
