//! Protobuf's text format, turned into the binary one. Fields that `schema` leaves out are passed over.

use prost::encoding::{WireType, encode_key, encode_varint};
use rulec_ir::refuse;

use super::tensor::{DTYPES, REFERENCE};
use crate::protobuf::footprint::MAX_DEPTH;
use crate::{Error, Place, Result};
use Kind::{Bool, DType, Double, Float, Int, Map, Message, Text};

#[derive(Clone, Copy)]
enum Kind {
    Int,
    Bool,
    Float,
    Double,
    Text,
    DType,
    Message(&'static str),
    /// An entry from a string to this.
    Map(&'static Kind),
}

fn field(parent: Kind, name: &str) -> Option<(u32, Kind)> {
    let message = match (parent, name) {
        (Map(_), "key") => return Some((1, Text)),
        (Map(value), "value") => return Some((2, *value)),
        (Message(message), _) => message,
        _ => return None,
    };
    Some(match (message, name) {
        ("SavedModel", "meta_graphs") => (2, Message("MetaGraphDef")),
        ("MetaGraphDef", "meta_info_def") => (1, Message("MetaInfoDef")),
        ("MetaGraphDef", "graph_def") => (2, Message("GraphDef")),
        ("MetaGraphDef", "saver_def") => (3, Message("SaverDef")),
        ("MetaGraphDef", "collection_def") => (4, Map(&Message("CollectionDef"))),
        ("MetaGraphDef", "signature_def") => (5, Map(&Message("SignatureDef"))),
        ("MetaInfoDef", "tags") | ("NodeDef", "device") | ("TensorProto", "tensor_content") => (4, Text),
        ("SaverDef", "filename_tensor_name") | ("NodeList", "value") => (1, Text),
        ("SaverDef", "restore_op_name") | ("NodeDef", "input") => (3, Text),
        ("CollectionDef", "node_list") => (1, Message("NodeList")),
        ("SignatureDef", "inputs") => (1, Map(&Message("TensorInfo"))),
        ("SignatureDef", "outputs") => (2, Map(&Message("TensorInfo"))),
        ("TensorInfo" | "OpDef" | "Named" | "NodeDef", "name") => (1, Text),
        ("TensorInfo", "dtype") => (2, DType),
        ("TensorInfo", "tensor_shape") => (3, Message("Shape")),
        ("GraphDef", "node") => (1, Message("NodeDef")),
        ("GraphDef", "library") => (2, Message("FunctionDefLibrary")),
        ("GraphDef", "versions") => (4, Message("VersionDef")),
        ("VersionDef", "producer") => (1, Int),
        ("FunctionDefLibrary", "function") => (1, Message("FunctionDef")),
        ("FunctionDef", "signature") => (1, Message("OpDef")),
        ("FunctionDef", "node_def") => (3, Message("NodeDef")),
        ("FunctionDef", "ret") => (4, Map(&Text)),
        ("FunctionDef", "control_ret") => (6, Map(&Text)),
        ("OpDef", "input_arg") => (2, Message("Named")),
        ("OpDef", "output_arg") => (3, Message("Named")),
        ("NodeDef", "op") | ("AttrValue" | "ListValue", "s") => (2, Text),
        ("NodeDef", "attr") => (5, Map(&Message("AttrValue"))),
        ("AttrValue", "list") => (1, Message("ListValue")),
        ("AttrValue" | "ListValue", "i") => (3, Int),
        ("AttrValue" | "ListValue", "f") => (4, Float),
        ("AttrValue" | "ListValue", "b") => (5, Bool),
        ("AttrValue" | "ListValue", "type") => (6, DType),
        ("AttrValue" | "ListValue", "shape") => (7, Message("Shape")),
        ("AttrValue", "tensor") => (8, Message("TensorProto")),
        ("AttrValue", "func") => (10, Message("Named")),
        ("ListValue", "func") => (9, Message("Named")),
        ("Shape", "dim") => (2, Message("Size")),
        ("Shape", "unknown_rank") => (3, Bool),
        ("Size", "size") => (1, Int),
        ("TensorProto", "dtype") => (1, DType),
        ("TensorProto", "tensor_shape") => (2, Message("Shape")),
        ("TensorProto", "float_val") => (5, Float),
        ("TensorProto", "double_val") => (6, Double),
        ("TensorProto", "int_val") => (7, Int),
        ("TensorProto", "string_val") => (8, Text),
        ("TensorProto", "scomplex_val") => (9, Float),
        ("TensorProto", "int64_val") => (10, Int),
        ("TensorProto", "bool_val") => (11, Bool),
        ("TensorProto", "dcomplex_val") => (12, Double),
        ("TensorProto", "half_val") => (13, Int),
        ("TensorProto", "uint32_val") => (16, Int),
        ("TensorProto", "uint64_val") => (17, Int),
        _ => return None,
    })
}

/// A misspelling in these would change what a graph computes, so their other fields are listed in full.
fn is_misspelt(parent: Kind, name: &str) -> bool {
    let others: &[&str] = match parent {
        Message("NodeDef") => &["experimental_debug_info", "experimental_type"],
        Message("AttrValue") => &["placeholder"],
        Message("ListValue") => &["tensor"],
        Message("TensorProto") => &["version_number", "resource_handle_val", "variant_val", "float8_val"],
        Message("Size") => &["name"],
        Message("Shape") | Map(_) => &[],
        _ => return false,
    };
    !others.contains(&name)
}

/// `message` is the name of the outermost message's type.
pub fn to_binary(text: &[u8], message: &'static str) -> Result<Vec<u8>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut parser = Parser { text, at: 0 };
    parser.fields(Message(message), None, 0).map_err(|cause| {
        let before = &text[..parser.at.min(text.len())];
        let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
        let column = before.iter().rev().take_while(|&&byte| byte != b'\n').count() + 1;
        cause.located(Place::ProtobufText(line, column))
    })
}

struct Parser<'t> {
    text: &'t [u8],
    at: usize,
}

fn delimited(number: u32, bytes: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(bytes.len() as u64, out);
    out.extend(bytes);
}

impl<'t> Parser<'t> {
    /// The next byte that is neither white space nor in a comment.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b'#' => _ = self.take(usize::MAX, |byte| byte != b'\n'),
                byte if byte.is_ascii_whitespace() => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn take(&mut self, most: usize, wanted: impl Fn(u8) -> bool) -> &'t str {
        let rest = &self.text[self.at..];
        let length = rest.iter().take(most).take_while(|&&byte| wanted(byte)).count();
        self.at += length;
        str::from_utf8(&rest[..length]).unwrap_or_default()
    }

    fn word(&mut self, what: &str) -> Result<&'t str> {
        let ended = self.peek().is_none();
        match self.take(usize::MAX, |byte| byte.is_ascii_alphanumeric() || b"_.+-".contains(&byte)) {
            "" if ended => refuse!("the text ends where {what} should follow"),
            "" => refuse!("expected {what}"),
            word => Ok(word),
        }
    }

    fn fields(&mut self, parent: Kind, closer: Option<u8>, depth: usize) -> Result<Vec<u8>> {
        if depth == MAX_DEPTH {
            refuse!(Error::Limit, "messages are nested more than {MAX_DEPTH} deep");
        }
        let mut out = vec![];
        while self.peek() != closer {
            let name = self.word(if closer.is_some() { "a field or a closing bracket" } else { "a field" })?;
            let known = field(parent, name);
            if known.is_none() && is_misspelt(parent, name) {
                self.at -= name.len();
                refuse!("there is no field `{name}` here");
            }
            self.eat(b':');
            if !self.eat(b'[') {
                self.value(known, depth, &mut out)?;
            } else {
                while !self.eat(b']') {
                    self.value(known, depth, &mut out)?;
                    self.eat(b',');
                }
            }
            let _ = self.eat(b',') || self.eat(b';');
        }
        self.at += usize::from(closer.is_some());
        Ok(out)
    }

    fn value(&mut self, known: Option<(u32, Kind)>, depth: usize, out: &mut Vec<u8>) -> Result<()> {
        let (number, kind) = known.unzip();
        let bytes = match (self.peek(), kind) {
            (Some(opener @ (b'{' | b'<')), None | Some(Message(_) | Map(_))) => {
                self.at += 1;
                self.fields(kind.unwrap_or(Message("")), Some(if opener == b'{' { b'}' } else { b'>' }), depth + 1)?
            }
            (Some(b'"' | b'\''), None | Some(Text)) => self.strings()?,
            (_, Some(Message(_) | Map(_))) => refuse!("expected `{{`"),
            (_, Some(Text)) => refuse!("expected a string"),
            _ => {
                let word = self.word("a value")?;
                return known.map_or(Some(()), |(number, kind)| scalar(number, kind, word, out)).ok_or_else(|| {
                    self.at -= word.len();
                    Error::Invalid(format!("`{word}` is not a valid value of this field"))
                });
            }
        };
        number.into_iter().for_each(|number| delimited(number, &bytes, out));
        Ok(())
    }

    /// Strings that stand side by side are one.
    fn strings(&mut self) -> Result<Vec<u8>> {
        let mut bytes = vec![];
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.at += 1;
            loop {
                let Some(byte) = self.text.get(self.at).filter(|&&byte| byte != b'\n') else {
                    refuse!("this string has no end")
                };
                self.at += 1;
                match *byte {
                    b'\\' => {
                        bytes.push(self.escape().ok_or_else(|| Error::Invalid("this escape is not valid".into()))?)
                    }
                    byte if byte == quote => break,
                    byte => bytes.push(byte),
                }
            }
        }
        Ok(bytes)
    }

    fn escape(&mut self) -> Option<u8> {
        let letter = *self.text.get(self.at)?;
        if letter.is_ascii_digit() {
            return u8::from_str_radix(self.take(3, |byte| (b'0'..b'8').contains(&byte)), 8).ok();
        }
        self.at += 1;
        if letter == b'x' {
            return u8::from_str_radix(self.take(2, |byte| byte.is_ascii_hexdigit()), 16).ok();
        }
        Some(b"\x07\x08\x0c\n\r\t\x0b\\'\"?"[b"abfnrtv\\'\"?".iter().position(|&known| known == letter)?])
    }
}

fn scalar(number: u32, kind: Kind, word: &str, out: &mut Vec<u8>) -> Option<()> {
    let suffixless = word.strip_suffix(['f', 'F']).unwrap_or(word);
    let value: i128 = match (kind, word) {
        (Float, _) => {
            encode_key(number, WireType::ThirtyTwoBit, out);
            out.extend(word.parse::<f32>().or_else(|_| suffixless.parse()).ok()?.to_le_bytes());
            return Some(());
        }
        (Double, _) => {
            encode_key(number, WireType::SixtyFourBit, out);
            out.extend(word.parse::<f64>().or_else(|_| suffixless.parse()).ok()?.to_le_bytes());
            return Some(());
        }
        (Bool, "true" | "True" | "t") => 1,
        (Bool, "false" | "False" | "f") => 0,
        (DType, _) if let Some(name) = word.strip_prefix("DT_") => {
            let (name, offset) = name.strip_suffix("_REF").map_or((name, 0), |name| (name, REFERENCE));
            // Any other name is of a dtype that is refused where it is used.
            DTYPES.iter().position(|(known, _)| *known == name).map_or(0, |at| at as i128 + 1 + i128::from(offset))
        }
        _ if let Some(digits) = word.strip_prefix("0x") => i128::from_str_radix(digits, 16).ok()?,
        _ => word.parse().ok()?,
    };
    encode_key(number, WireType::Varint, out);
    encode_varint(u64::try_from(value).ok().or_else(|| Some(i64::try_from(value).ok()? as u64))?, out);
    Some(())
}
