//! C text.

use std::fmt::{Display, Write};

/// A string literal, which is as harmless in a comment that runs to the end of its line.
pub fn quoted(text: impl Display) -> String {
    let mut literal = String::from('"');
    for byte in text.to_string().bytes() {
        match byte {
            // Two question marks may begin a trigraph.
            b' '..=b'~' if !b"\"\\?".contains(&byte) => literal.push(byte.into()),
            // Unlike a hexadecimal escape, an octal one ends after three digits.
            _ => _ = write!(literal, "\\{byte:03o}"),
        }
    }
    literal + "\""
}

/// What the names in a header start with.
pub struct Prefix(String);

impl Prefix {
    /// The nearest identifier to a library's name.
    pub fn new(name: &str) -> Prefix {
        let name = name.strip_prefix("lib").filter(|rest| !rest.is_empty()).unwrap_or(name);
        let word: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        Prefix(if word.starts_with(|c: char| c.is_ascii_alphabetic()) { word } else { format!("model_{word}") })
    }

    /// Puts itself in place of `model_` and `MODEL_`. The text holds nothing from a model yet.
    pub fn apply(&self, template: &str) -> String {
        let upper = format!("{}_", self.0.to_ascii_uppercase());
        let pieces: Vec<String> = template.split("model_").map(|piece| piece.replace("MODEL_", &upper)).collect();
        pieces.join(&format!("{}_", self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_cannot_be_left() {
        assert_eq!(quoted("a\"\\\n??/é1"), r#""a\042\134\012\077\077/\303\2511""#);
    }

    #[test]
    fn a_prefix_is_an_identifier() {
        let applied = ["libmini-lm", "lib", "3d", "MODEL_x"].map(|name| Prefix::new(name).apply("model_a MODEL_B"));
        assert_eq!(applied, ["mini_lm_a MINI_LM_B", "lib_a LIB_B", "model_3d_a MODEL_3D_B", "MODEL_x_a MODEL_X_B"]);
    }
}
