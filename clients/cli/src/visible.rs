//! Other people's text, made safe for a terminal and a log.

/// Whether a terminal would obey this character, or reorder the line for it.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with escapes such as `\n` and `\u{1b}`.
pub fn text(text: &str) -> String {
    let shown = text.chars().map(|it| match is_active(it) {
        true => it.escape_default().to_string(),
        false => it.to_string(),
    });
    shown.collect()
}

/// The same JSON. The server has escaped ASCII's controls in strings, but no others.
pub fn json(json: &str) -> String {
    let shown = json.chars().map(|it| match it > ' ' && is_active(it) {
        true => format!("\\u{:04x}", u32::from(it)),
        false => it.to_string(),
    });
    shown.collect()
}
