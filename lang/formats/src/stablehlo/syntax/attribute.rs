//! Attributes.

use super::cursor::Cursor;
use super::dense::whole_number;
use super::{Attribute, Entry};
use crate::Result;
use crate::stablehlo::fault::{Fault, fault};

/// The dialects' attributes that are written as `<name = value, ...>`, and that ops need.
const WITH_FIELDS: &[&str] = &["#stablehlo.dot", "#stablehlo.gather", "#stablehlo.scatter", "#stablehlo.conv"];

pub fn ints<'t>(values: impl IntoIterator<Item = i64>) -> Attribute<'t> {
    Attribute::List(values.into_iter().map(Attribute::Int).collect())
}

impl<'t> Cursor<'t> {
    pub fn attribute(&mut self) -> Result<Attribute<'t>, Fault> {
        self.nested(|this| match this.peek() {
            Some(b'"') => this.string().map(Attribute::Str),
            Some(b'@') => this.symbol().map(Attribute::Symbol),
            Some(b'[') if this.eat("[") => this.list("]", Cursor::attribute).map(Attribute::List),
            Some(b'{') => this.dictionary().map(Attribute::Dictionary),
            Some(b'<') => this.skip_brackets().map(|()| Attribute::Other),
            Some(b'#') => this.dialect_attribute(),
            Some(b'-' | b'0'..=b'9') => this.typed_number(),
            Some(b'(' | b'!') => this.ty().map(Attribute::Type),
            _ if this.sees("tensor") || this.sees("tuple") => this.ty().map(Attribute::Type),
            _ => this.named_attribute(),
        })
    }

    pub fn dictionary(&mut self) -> Result<Vec<Entry<'t>>, Fault> {
        self.expect("{")?;
        self.list("}", Cursor::entry)
    }

    fn entry(&mut self) -> Result<Entry<'t>, Fault> {
        let name = self.word_or_string("the name of an attribute")?;
        if !self.eat("=") {
            return Ok(Entry { name, value: Attribute::Bool(true), text: Some("unit") });
        }
        let start = self.here();
        let value = self.attribute()?;
        Ok(Entry { name, value, text: Some(self.text[start..self.at].trim_end()) })
    }

    fn typed_number(&mut self) -> Result<Attribute<'t>, Fault> {
        let (start, text) = (self.here(), self.number()?);
        let end = self.at;
        // In a pretty form, a colon after a number may start the operation's own types.
        let dtype = self.eat(":").then(|| self.element().ok()).flatten();
        if dtype.is_none() {
            self.at = end;
        }
        Ok(match (whole_number(text), text.parse(), dtype.filter(|dtype| dtype.is_float())) {
            (Some(bits), _, Some(dtype)) if text.starts_with("0x") => {
                let bytes = bits.to_le_bytes()[..dtype.size()].to_vec();
                let value = rulec_ir::Tensor::from_bytes(dtype, vec![], bytes.into()).and_then(|bits| bits.to_f64s());
                value.map_or(Attribute::Other, |value| Attribute::Float(value[0]))
            }
            (Some(value), _, None) => Attribute::Int(value as i64),
            (_, Ok(value), _) => Attribute::Float(value),
            _ => fault!(start, "`{text}` is not a number"),
        })
    }

    fn named_attribute(&mut self) -> Result<Attribute<'t>, Fault> {
        Ok(match self.word("an attribute")? {
            "true" => Attribute::Bool(true),
            "false" => Attribute::Bool(false),
            "dense" => self.dense()?.0,
            "dense_resource" => self.dense_resource()?.0,
            "array" => {
                self.expect("<")?;
                self.element()?;
                self.eat(":");
                Attribute::List(self.list(">", Cursor::attribute)?)
            }
            _ if self.text[self.at..].starts_with(['<', '(']) => self.skip_brackets().map(|()| Attribute::Other)?,
            word => Attribute::Str(word.into()),
        })
    }

    fn dialect_attribute(&mut self) -> Result<Attribute<'t>, Fault> {
        let name = self.prefixed("#", "an attribute")?;
        let start = self.at;
        if !self.text[start..].starts_with('<') {
            return Ok(Attribute::Other);
        }
        self.at += 1;
        if WITH_FIELDS.contains(&name) {
            if !self.sees("[") {
                self.eat("raw");
                return self.list(">", Cursor::entry).map(Attribute::Fields);
            }
            let fields = self.convolution_axes()?;
            return self.expect(">").map(|()| fields);
        }
        // An enumeration, such as `#stablehlo<comparison_direction LT>`.
        if let (Ok(_), Ok(case), true) = (self.word("a kind"), self.word("a case"), self.eat(">")) {
            return Ok(Attribute::Str(case.into()));
        }
        self.at = start;
        self.skip_brackets().map(|()| Attribute::Other)
    }

    /// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`.
    pub fn convolution_axes(&mut self) -> Result<Attribute<'t>, Fault> {
        let sides = [
            ("", "input", [("b", "batch"), ("f", "feature")]),
            ("x", "kernel", [("i", "input_feature"), ("o", "output_feature")]),
            ("->", "output", [("b", "batch"), ("f", "feature")]),
        ];
        let mut fields = vec![];
        for (before, side, letters) in sides {
            self.expect(before)?;
            let start = self.here();
            self.expect("[")?;
            let labels = self.list("]", |this| {
                this.here();
                Ok(this.take(|byte| byte.is_ascii_alphanumeric()))
            })?;
            let axis = |label: &str| match labels.iter().take(64).position(|found| *found == label) {
                Some(axis) => Ok(axis as i64),
                None => fault!(start, "these axes lack `{label}`"),
            };
            let mut add = |name, value| fields.push(Entry { name, value, text: None });
            for (letter, role) in letters {
                add(format!("{side}_{role}_dimension"), Attribute::Int(axis(letter)?));
            }
            let spatial: Result<Vec<i64>, Fault> = (0..labels.len() - 2).map(|at| axis(&at.to_string())).collect();
            add(format!("{side}_spatial_dimensions"), ints(spatial?));
        }
        Ok(Attribute::Fields(fields))
    }
}
