//! A user's text in a message.

use std::fmt::{self, Display, Write};

/// A user's text in double quotes, with nothing in it that could end them or the line.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' | '\0'..='\x1f' | '\x7f' | '\u{2028}' | '\u{2029}' => {
                    write!(out, "{}", character.escape_default())?;
                }
                _ => out.write_char(character)?,
            }
        }
        out.write_char('"')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_cannot_end_its_quotes_or_its_line() {
        let quoted = Quoted("a\"b\\\n\u{2028}é'").to_string();
        assert_eq!(quoted, r#""a\"b\\\n\u{2028}é'""#);
    }
}
