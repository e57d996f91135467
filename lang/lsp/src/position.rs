//! The protocol's places: lines and UTF-16 columns, and URIs.

use std::ops;
use std::path::{Path, PathBuf};

use lsp_types::{Position, Range, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub struct Lines<'t> {
    text: &'t str,
    starts: Vec<usize>,
}

impl<'t> Lines<'t> {
    pub fn new(text: &'t str) -> Lines<'t> {
        Lines { text, starts: [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect() }
    }

    pub fn position(&self, offset: usize) -> Position {
        let line = self.starts.partition_point(|&start| start <= offset) - 1;
        Position::new(line as u32, self.text[self.starts[line]..offset].encode_utf16().count() as u32)
    }

    pub fn range(&self, range: ops::Range<usize>) -> Range {
        Range::new(self.position(range.start), self.position(range.end))
    }

    /// A position beyond its line, or beyond the text, means the end of that.
    pub fn offset(&self, position: Position) -> usize {
        let Some(&start) = self.starts.get(position.line as usize) else { return self.text.len() };
        let line = self.text[start..].lines().next().unwrap_or_default();
        let mut column = 0;
        let reached = line.char_indices().find(|(_, character)| {
            column += character.len_utf16();
            column > position.character as usize
        });
        start + reached.map_or(line.len(), |(at, _)| at)
    }
}

/// A document that is no file, such as an unsaved one, goes by its URI.
pub fn path_of(uri: &Uri) -> PathBuf {
    match uri.as_str().starts_with("file:") {
        true => percent_decode_str(uri.path().as_str()).decode_utf8_lossy().into_owned().into(),
        false => uri.as_str().into(),
    }
}

pub fn uri_of(path: &Path) -> Option<Uri> {
    format!("file://{}", utf8_percent_encode(path.to_str()?, ESCAPED)).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_count_utf16_units() {
        let lines = Lines::new("a\r\né𝛑x\r\n");
        assert_eq!(lines.position(9), Position::new(1, 3));
        let offsets = [(1, 3), (1, 2), (1, 99), (9, 0)].map(|(line, column)| lines.offset(Position::new(line, column)));
        assert_eq!(offsets, [9, 5, 10, 12]);
    }

    #[test]
    fn a_path_survives_its_uri() {
        let path = Path::new("/my rules/é#1%.rules");
        assert_eq!(path_of(&uri_of(path).unwrap()), path);
    }
}
