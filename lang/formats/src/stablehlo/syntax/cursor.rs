//! A position in the text, and the tokens that can be read there.
//!
//! There is no separate lexer, because MLIR's tokens depend on their place: `0x4xf32` is a shape.

use rustc_hash::FxHashMap;

use crate::Result;
use crate::stablehlo::fault::{Fault, fault};

/// How deep regions, types and attributes may lie within each other.
const MAX_DEPTH: usize = 64;

pub struct Cursor<'t> {
    pub text: &'t str,
    pub at: usize,
    depth: usize,
    /// The data of each `dense_resource`, once one has been met.
    pub resources: Option<FxHashMap<String, &'t str>>,
}

const DIGITS: [u8; 256] = {
    let (mut table, mut byte) = ([u8::MAX; 256], 0);
    while byte < 128 {
        if let Some(digit) = (byte as u8 as char).to_digit(16) {
            table[byte] = digit as u8;
        }
        byte += 1;
    }
    table
};

pub fn hex_byte(digits: [u8; 2]) -> Option<u8> {
    let [high, low] = digits.map(|digit| DIGITS[usize::from(digit)]);
    ((high | low) < 16).then_some(high << 4 | low)
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

impl<'t> Cursor<'t> {
    pub fn new(text: &'t str) -> Cursor<'t> {
        Cursor { text, at: 0, depth: 0, resources: None }
    }

    /// The text from the next token on.
    pub fn rest(&mut self) -> &'t str {
        loop {
            let rest = self.text[self.at..].trim_ascii_start();
            self.at = self.text.len() - rest.len();
            if !rest.starts_with("//") {
                return rest;
            }
            self.at += rest.find('\n').unwrap_or(rest.len());
        }
    }

    /// Where the next token starts.
    pub fn here(&mut self) -> usize {
        self.rest();
        self.at
    }

    pub fn peek(&mut self) -> Option<u8> {
        self.rest().bytes().next()
    }

    pub fn sees(&mut self, token: &str) -> bool {
        let ends_in_word = token.bytes().next_back().is_some_and(is_word);
        self.rest()
            .strip_prefix(token)
            .is_some_and(|after| !(ends_in_word && after.bytes().next().is_some_and(is_word)))
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.sees(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<(), Fault> {
        if self.eat(token) { Ok(()) } else { self.expected(&format!("`{token}`")) }
    }

    pub fn expected<T>(&mut self, what: &str) -> Result<T, Fault> {
        let rest = self.rest();
        let Some(first) = rest.chars().next() else { fault!(self.at, "expected {what}, but the text ends") };
        let more = if first.is_ascii_alphanumeric() || "%@#!".contains(first) { 40 } else { 0 };
        let length = first.len_utf8() + rest.bytes().skip(1).take(more).take_while(|&byte| is_word(byte)).count();
        fault!(self.at, "expected {what}, found `{}`", rest[..length].escape_debug())
    }

    /// The ASCII characters that pass `test`, with no white space before them.
    pub fn take(&mut self, test: impl Fn(u8) -> bool) -> &'t str {
        let start = self.at;
        self.at += self.text[start..].bytes().take_while(|&byte| byte.is_ascii() && test(byte)).count();
        &self.text[start..self.at]
    }

    pub fn word(&mut self, what: &str) -> Result<&'t str, Fault> {
        match self.peek() {
            Some(first) if first.is_ascii_alphabetic() || first == b'_' => Ok(self.take(is_word)),
            _ => self.expected(what),
        }
    }

    /// `%name`, with its sigil.
    pub fn prefixed(&mut self, sigil: &str, what: &str) -> Result<&'t str, Fault> {
        let start = self.here();
        if !self.eat(sigil) || self.take(|byte| is_word(byte) || byte == b'-').is_empty() {
            self.at = start;
            return self.expected(what);
        }
        Ok(&self.text[start..self.at])
    }

    pub fn word_or_string(&mut self, what: &str) -> Result<String, Fault> {
        if self.sees("\"") { self.string() } else { self.word(what).map(String::from) }
    }

    pub fn symbol(&mut self) -> Result<String, Fault> {
        self.expect("@")?;
        self.word_or_string("a function's name")
    }

    /// What stands between the quotes, escapes and all.
    pub fn raw_string(&mut self) -> Result<&'t str, Fault> {
        let start = self.here();
        self.expect("\"")?;
        while let Some(offset) = self.text[self.at..].find('"') {
            let inside = &self.text[self.at..self.at + offset];
            self.at += offset + 1;
            if inside.contains('\n') {
                break;
            }
            if inside.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 0 {
                return Ok(&self.text[start + 1..self.at - 1]);
            }
        }
        fault!(start, "this string never ends")
    }

    pub fn string(&mut self) -> Result<String, Fault> {
        let (start, mut bytes) = (self.here(), vec![]);
        let mut rest = self.raw_string()?.as_bytes();
        loop {
            let (byte, length) = match *rest {
                [] => return Ok(String::from_utf8_lossy(&bytes).into()),
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte @ (b'\\' | b'"'), ..] => (byte, 2),
                [b'\\', high, low, ..] if let Some(byte) = hex_byte([high, low]) => (byte, 3),
                [b'\\', ..] => fault!(start, "this string has an unknown escape"),
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
    }

    /// The text of a number in any notation, which may yet be malformed.
    pub fn number(&mut self) -> Result<&'t str, Fault> {
        let start = self.here();
        self.take(|byte| byte == b'-');
        let digits = self.take(|byte| byte.is_ascii_alphanumeric() || byte == b'.');
        if !digits.starts_with(|first: char| first.is_ascii_digit()) {
            self.at = start;
            return self.expected("a number");
        }
        if digits.ends_with(['e', 'E']) && !digits.starts_with("0x") {
            self.take(|byte| byte.is_ascii_digit() || matches!(byte, b'+' | b'-'));
        }
        Ok(&self.text[start..self.at])
    }

    pub fn integer<T: std::str::FromStr>(&mut self) -> Result<T, Fault> {
        let start = self.here();
        let digits = self.take(|byte| byte.is_ascii_digit() || byte == b'-');
        digits.parse().or_else(|_| {
            self.at = start;
            if digits.is_empty() { self.expected("an integer") } else { fault!(start, "this integer is out of range") }
        })
    }

    /// Items with commas between them, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let mut items = vec![];
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return self.expected(&format!("`,` or `{close}`"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Every recursion goes through here, so that no text can overflow the stack.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        if self.depth == MAX_DEPTH {
            fault!(self.here(), Limit, "this is nested more than {MAX_DEPTH} deep");
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Passes over the bracket that comes next, and all up to its partner.
    pub fn skip_brackets(&mut self) -> Result<(), Fault> {
        let (start, mut closers) = (self.here(), vec![]);
        loop {
            let Some(next) = self.rest().chars().next() else { fault!(start, "this bracket is never closed") };
            match (next, "([{<".find(next)) {
                ('"', _) => _ = self.raw_string()?,
                ('-', _) if self.eat("->") => {}
                (_, Some(kind)) => {
                    closers.push([')', ']', '}', '>'][kind]);
                    self.at += 1;
                }
                (')' | ']' | '}' | '>', _) if closers.pop() != Some(next) => {
                    fault!(self.at, "this `{next}` closes nothing")
                }
                _ => self.at += next.len_utf8(),
            }
            if closers.is_empty() {
                return Ok(());
            }
        }
    }

    pub fn skip_location(&mut self) -> Result<(), Fault> {
        match self.eat("loc") {
            true if self.sees("(") => self.skip_brackets(),
            true => self.expected("`(`"),
            false => Ok(()),
        }
    }
}
