//! The pretty forms of operations, read into the generic one.

use std::iter::repeat_n;

use super::attribute::ints;
use super::cursor::Cursor;
use super::{Argument, Attribute, Block, Operation, Ty, Use};
use crate::Result;
use crate::stablehlo::fault::{Fault, fault};

/// The attribute that a keyword stands for in an op.
fn attribute_for<'k>(op: &str, keyword: &'k str) -> &'k str {
    match (op.strip_prefix("stablehlo.").unwrap_or(op), keyword) {
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        (_, "dim") => "dimension",
        ("transpose", "dims") => "permutation",
        ("reverse", "dims") => "dimensions",
        (_, "dims") => "broadcast_dimensions",
        ("broadcast", "sizes") => "broadcast_sizes",
        (_, "sizes") => "slice_sizes",
        (_, "low") => "edge_padding_low",
        (_, "high") => "edge_padding_high",
        (_, "interior") => "interior_padding",
        (_, "stride") => "window_strides",
        (_, "pad") => "padding",
        (_, "lhs_dilate") => "lhs_dilation",
        (_, "rhs_dilate") => "rhs_dilation",
        (_, "reverse") => "window_reversal",
        (_, "precision") => "precision_config",
        (_, "config") => "einsum_config",
        ("fft", "type") => "fft_type",
        ("fft", "length") => "fft_length",
        ("rng", "distribution") => "rng_distribution",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        _ => keyword,
    }
}

impl<'t> Cursor<'t> {
    pub(super) fn pretty(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        match operation.name.as_str() {
            "builtin.module" => {
                self.sees("@").then(|| self.symbol()).transpose()?;
                self.keyword_attributes(operation)?;
                operation.regions.push(self.region(vec![])?);
                Ok(())
            }
            "func.func" => self.function(operation),
            "sdy.mesh" => {
                self.symbol()?;
                self.expect("=")?;
                self.attribute()?;
                self.optional_attributes(operation)
            }
            "stablehlo.constant" | "chlo.constant" => self.constant(operation),
            "stablehlo.while" => self.repeat(operation),
            "stablehlo.reduce" => self.reduce(operation),
            "func.return" | "stablehlo.return" if !self.sees("%") => Ok(()),
            "stablehlo.optimization_barrier" if self.eat("()") => Ok(()),
            name if !name.contains('.') => fault!(operation.at, "expected an operation, found `{name}`"),
            _ => {
                while !self.eat(":") {
                    self.part(operation)?;
                }
                self.signature(operation)
            }
        }
    }

    /// Most pretty forms are a series of these, and differ only in which they have.
    fn part(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        let is_call = operation.name == "func.call";
        match self.peek() {
            Some(b'%') => operation.operands.push(self.operand()?),
            Some(b',' | b'(' | b')') => self.at += 1,
            Some(b'{') => self.optional_attributes(operation)?,
            Some(b'<') => self.skip_brackets()?,
            Some(b'@') if is_call => operation.set("callee", Attribute::Symbol(self.symbol()?)),
            Some(b'@') => operation.set("call_target_name", Attribute::Str(self.symbol()?)),
            Some(b'"') => operation.set("name", Attribute::Str(self.string()?)),
            Some(b'[') if operation.name == "stablehlo.slice" => self.ranges(operation)?,
            Some(b'[') if self.eat("[") => {
                operation.set("index", Attribute::Int(self.integer()?));
                self.expect("]")?;
            }
            _ => self.keyword(operation)?,
        }
        Ok(())
    }

    fn keyword(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        let keyword = self.word("an operand, an attribute or `:`")?;
        if operation.name == "stablehlo.compare" {
            let name = if operation.operands.is_empty() { "comparison_direction" } else { "compare_type" };
            operation.set(name, Attribute::Str(keyword.into()));
            return Ok(());
        }
        self.expect("=")?;
        match keyword {
            "batching_dims" | "contracting_dims" => {
                let role = keyword.trim_end_matches("_dims");
                operation.set(&format!("lhs_{role}_dimensions"), self.attribute()?);
                self.expect("x")?;
                operation.set(&format!("rhs_{role}_dimensions"), self.attribute()?);
            }
            "dim_numbers" => operation.set("dimension_numbers", self.convolution_axes()?),
            "window" => {
                for entry in self.dictionary()? {
                    operation.set(attribute_for("convolution", &entry.name), entry.value);
                }
            }
            "format" => {
                let (start, format) = (self.here(), self.word("a format")?);
                let parts = format.strip_prefix('e').and_then(|rest| rest.split_once('m'));
                let Some((Ok(exponent), Ok(mantissa))) = parts.map(|(a, b)| (a.parse(), b.parse())) else {
                    fault!(start, "expected a format such as `e5m10`, found `{format}`");
                };
                operation.set("exponent_bits", Attribute::Int(exponent));
                operation.set("mantissa_bits", Attribute::Int(mantissa));
            }
            _ => {
                let name = attribute_for(&operation.name, keyword);
                operation.set(name, self.attribute()?);
            }
        }
        Ok(())
    }

    /// `[start:limit:stride, ...]`.
    fn ranges(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        self.expect("[")?;
        let ranges = self.list("]", |this| {
            let start = this.integer()?;
            this.expect(":")?;
            Ok([start, this.integer()?, if this.eat(":") { this.integer()? } else { 1 }])
        })?;
        for (column, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            operation.set(name, ints(ranges.iter().map(|range| range[column])));
        }
        Ok(())
    }

    /// What follows the colon: `(a, b) -> c`, `a, b -> c`, or types that operands and results share.
    pub(super) fn signature(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        let mut types = self.types()?;
        let count = operation.operands.len();
        (operation.operand_types, operation.result_types) = match (&types[..], operation.name.as_str()) {
            ([Ty::Function(from, to)], name) => {
                if from.len() != count {
                    fault!(operation.at, "`{name}` has {count} operands, but types for {}", from.len());
                }
                (from.to_vec(), to.to_vec())
            }
            _ if self.eat("->") => (types, self.result_types()?),
            (_, "func.return" | "stablehlo.return") => (types, vec![]),
            (_, "stablehlo.optimization_barrier") => (types.clone(), types),
            (_, "stablehlo.tuple" | "stablehlo.complex") => (vec![], types),
            ([.., last], _) => {
                let result = vec![last.clone()];
                types.extend(repeat_n(last.clone(), count.saturating_sub(types.len())));
                (if count == 0 { vec![] } else { types }, result)
            }
            ([], _) => (vec![], vec![]),
        };
        Ok(())
    }

    fn types(&mut self) -> Result<Vec<Ty>, Fault> {
        let mut types = vec![self.ty()?];
        while self.eat(",") {
            types.push(self.ty()?);
        }
        Ok(types)
    }

    fn keyword_attributes(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        if self.eat("attributes") {
            operation.attributes.extend(self.dictionary()?);
        }
        Ok(())
    }

    fn constant(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        if self.sees("(") {
            self.expect("(")?;
            self.expect(")")?;
            let bracketed = self.eat("<");
            operation.attributes = self.dictionary()?;
            self.expect(if bracketed { ">" } else { "" })?;
            self.expect(":")?;
            return self.signature(operation);
        }
        self.optional_attributes(operation)?;
        let (value, ty) = match self.eat("dense_resource") {
            true => self.dense_resource()?,
            false => self.expect("dense").and_then(|()| self.dense())?,
        };
        operation.set("value", value);
        operation.result_types.push(ty);
        Ok(())
    }

    fn function(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        if !self.sees("@") {
            operation.set("sym_visibility", Attribute::Str(self.word("a function's name")?.into()));
        }
        operation.set("sym_name", Attribute::Str(self.symbol()?));
        self.expect("(")?;
        let (arguments, argument_attributes): (Vec<_>, _) = self.list(")", Cursor::argument)?.into_iter().unzip();
        let (results, result_attributes): (Vec<_>, _) = match self.eat("->") {
            true if self.eat("(") => self.list(")", Cursor::annotated_type)?.into_iter().unzip(),
            true => (vec![self.ty()?], vec![]),
            false => (vec![], vec![]),
        };
        let parameters = arguments.iter().map(|argument| argument.ty.clone()).collect();
        operation.set("function_type", Attribute::Type(Ty::Function(parameters, results.into())));
        operation.set("arg_attrs", Attribute::List(argument_attributes));
        operation.set("res_attrs", Attribute::List(result_attributes));
        self.keyword_attributes(operation)?;
        operation.regions.push(self.region(arguments)?);
        Ok(())
    }

    /// `(%state = %start, ...) : types cond { ... } do { ... }`.
    fn repeat(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        self.expect("(")?;
        let pairs = self.list(")", |this| {
            let state = this.operand()?;
            this.expect("=")?;
            Ok((state, this.operand()?))
        })?;
        let types = if self.eat(":") { self.types()? } else { vec![] };
        if types.len() != pairs.len() {
            fault!(operation.at, "this loop has {} values, but types for {}", pairs.len(), types.len());
        }
        self.keyword_attributes(operation)?;
        for keyword in ["cond", "do"] {
            self.expect(keyword)?;
            let typed = pairs.iter().zip(&types);
            let arguments = typed.map(|((state, _), ty)| Argument { at: state.at, name: state.name, ty: ty.clone() });
            operation.regions.push(self.region(arguments.collect())?);
        }
        operation.operands = pairs.into_iter().map(|(_, start)| start).collect();
        (operation.operand_types, operation.result_types) = (types.clone(), types);
        Ok(())
    }

    /// `(%x init: %start), ... [applies op] across dimensions = [...] : types [reducer(%a: t, %b: t) ... { ... }]`.
    fn reduce(&mut self, operation: &mut Operation<'t>) -> Result<(), Fault> {
        let mut starts = vec![];
        while starts.is_empty() || self.eat(",") {
            self.expect("(")?;
            operation.operands.push(self.operand()?);
            self.expect("init")?;
            self.expect(":")?;
            starts.push(self.operand()?);
            self.expect(")")?;
        }
        operation.operands.extend(starts);
        let applied = self.eat("applies").then(|| self.word("an operation")).transpose()?;
        for token in ["across", "dimensions", "="] {
            self.expect(token)?;
        }
        operation.set("dimensions", self.attribute()?);
        self.optional_attributes(operation)?;
        self.expect(":")?;
        self.signature(operation)?;
        let body = match (applied, operation.result_types.first()) {
            (Some(op), Some(ty)) => applying(op, &ty.scalar(), operation.at),
            _ => {
                self.expect("reducer")?;
                let (mut left, mut right) = (vec![], vec![]);
                while self.eat("(") {
                    for (side, after) in [(&mut left, ","), (&mut right, ")")] {
                        side.push(self.argument()?.0);
                        self.expect(after)?;
                    }
                }
                self.region([left, right].concat())?
            }
        };
        operation.regions.push(body);
        Ok(())
    }
}

/// The block that gives `op` of its two arguments. No text can spell its names, so they clash with none.
fn applying<'t>(op: &str, ty: &Ty, at: usize) -> Block<'t> {
    let [left, right, result] = ["left", "right", "result"].map(|name| Use { at, name, index: 0 });
    let apply = Operation {
        at,
        name: op.into(),
        results: vec![(result.name, 1)],
        operands: vec![left, right],
        result_types: vec![ty.clone()],
        ..Operation::default()
    };
    let give = Operation { at, name: "stablehlo.return".into(), operands: vec![result], ..Operation::default() };
    let arguments = [left, right].map(|side| Argument { at, name: side.name, ty: ty.clone() });
    Block { at, arguments: arguments.into(), operations: vec![apply, give] }
}
