//! Other people's words, made fit for a terminal or a comment.

/// The most characters of one name or message that are shown.
const MAX_LEN: usize = 600;
/// The most items of a list that are named.
const MAX_ITEMS: usize = 3;

/// `text` on one line, with escapes for whatever would move the cursor or reorder the line.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    let mut chars = text.chars();
    for c in chars.by_ref().take(MAX_LEN) {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    if chars.next().is_some() {
        shown += "...";
    }
    shown
}

/// `text`, printable, in lines of at most `width` characters. A longer word is not broken.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in printable(text).split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + 1 + word.chars().count() <= width => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

/// `a, b, c and 2 more`.
pub fn some_of(items: &[String]) -> String {
    match items.split_at_checked(MAX_ITEMS) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} and {} more", named.join(", "), rest.len())
        }
        _ => items.join(", "),
    }
}

/// `1 disk`, or `2 disks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `text` at any length and with its lines and tabs, for a page or a file. All else that
/// [`printable`] escapes is escaped.
pub fn disarmed(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' | ' '..='~' => shown.push(c),
            _ => shown += &printable(c.encode_utf8(&mut [0; 4])),
        }
    }
    shown
}
