//! Statements, blocks, types and constants, as text.

use std::collections::BTreeSet;
use std::fmt::Write;

use itertools::Itertools;
use rulec_dsl::Library;
use rulec_ir::{DType, Dim, Tensor, TensorType};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::stablehlo::syntax::element_name;

/// Larger constants are written in hexadecimal.
const MAX_LISTED: usize = 16;

/// A value of the module.
#[derive(Clone)]
pub struct Written {
    pub name: String,
    pub ty: TensorType,
}

struct Statement {
    number: usize,
    results: usize,
    text: String,
    effect: bool,
}

#[derive(Default)]
pub struct Block {
    statements: Vec<Statement>,
    /// The number of each pure statement, by its text.
    numbers: FxHashMap<String, usize>,
    /// The i64 scalars that hold sizes.
    pub sizes: FxHashMap<Dim, Written>,
}

pub struct Writer<'l> {
    pub library: &'l Library,
    /// The function's body, and the regions that are open in it.
    pub blocks: Vec<Block>,
    /// The number of the next value.
    pub next: usize,
    pub constants: FxHashMap<Tensor, Written>,
    /// The text of the functions that custom calls name.
    pub functions: BTreeSet<String>,
}

pub fn spelled(ty: &TensorType) -> String {
    let sizes = ty.shape.iter().map(|size| size.as_int().map_or("?x".into(), |size| format!("{size}x"))).join("");
    format!("tensor<{sizes}{}>", element_name(ty.dtype).unwrap_or_default())
}

pub fn types(values: &[Written]) -> String {
    values.iter().map(|value| spelled(&value.ty)).join(", ")
}

pub fn arguments(values: &[Written]) -> String {
    values.iter().map(|value| format!("{}: {}", value.name, spelled(&value.ty))).join(", ")
}

pub fn quoted(text: &str) -> String {
    let plain = |byte: u8| (b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte);
    let bytes = text.bytes().map(|byte| if plain(byte) { char::from(byte).into() } else { format!("\\{byte:02X}") });
    format!("\"{}\"", bytes.collect::<String>())
}

pub fn list<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", items.into_iter().format(", "))
}

pub fn array<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let items = items.into_iter().join(", ");
    if items.is_empty() { "array<i64>".into() } else { format!("array<i64: {items}>") }
}

pub fn scalar_type(dtype: DType) -> TensorType {
    TensorType::new(dtype, [])
}

/// The values that a statement may mention.
fn mentions(text: &str) -> impl Iterator<Item = usize> {
    text.split('%').skip(1).filter_map(|rest| rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok())
}

impl Writer<'_> {
    fn number(&mut self) -> usize {
        self.next += 1;
        self.next - 1
    }

    fn push(&mut self, level: usize, text: String, results: usize, effect: bool) -> usize {
        let number = self.number();
        self.blocks[level].statements.push(Statement { number, results, text, effect });
        number
    }

    /// A statement with no effect, which is written once however often it is asked for.
    pub(super) fn pure(&mut self, text: String, types: Vec<TensorType>) -> Vec<Written> {
        let level = self.blocks.len() - 1;
        let number = self.blocks.iter().find_map(|block| block.numbers.get(&text).copied()).unwrap_or_else(|| {
            let number = self.push(level, text.clone(), types.len(), false);
            self.blocks[level].numbers.insert(text, number);
            number
        });
        results(number, types)
    }

    pub(super) fn effect(&mut self, text: String, types: Vec<TensorType>) -> Vec<Written> {
        results(self.push(self.blocks.len() - 1, text, types.len(), true), types)
    }

    /// An op of StableHLO in its pretty form. `rest` is what stands between its operands and its types.
    pub(super) fn op(&mut self, name: &str, operands: &[&Written], rest: &str, ty: TensorType) -> Written {
        let names = operands.iter().map(|operand| &operand.name).join(", ");
        let types = operands.iter().map(|operand| spelled(&operand.ty)).join(", ");
        self.pure(format!("stablehlo.{name} {names}{rest} : ({types}) -> {}", spelled(&ty)), vec![ty]).remove(0)
    }

    pub(super) fn generic(
        &mut self,
        name: &str,
        operands: &[Written],
        attributes: &str,
        regions: &[String],
        results: Vec<TensorType>,
    ) -> Vec<Written> {
        self.pure(generic(name, operands, attributes, regions, &results), results)
    }

    /// Constants stand in the function's own block, where every region can read them.
    pub(super) fn constant(&mut self, tensor: &Tensor) -> Written {
        if let Some(written) = self.constants.get(tensor) {
            return written.clone();
        }
        let text = format!("stablehlo.constant dense<{}> : {}", elements(tensor), spelled(&tensor.ty()));
        let written = results(self.push(0, text, 1, false), vec![tensor.ty()]).remove(0);
        self.constants.insert(tensor.clone(), written.clone());
        written
    }

    pub(super) fn scalar(&mut self, value: f64, dtype: DType) -> Result<Written> {
        Ok(self.constant(&Tensor::scalar(value).cast(dtype)?))
    }

    pub(super) fn region(
        &mut self,
        parameters: &[TensorType],
        fill: impl FnOnce(&mut Self, &[Written]) -> Result<Vec<Written>>,
    ) -> Result<String> {
        let given =
            parameters.iter().map(|ty| Written { name: format!("%{}", self.number()), ty: ty.clone() }).collect_vec();
        self.blocks.push(Block::default());
        let outputs = fill(self, &given)?;
        let body = self.close("stablehlo.return", &outputs);
        let indent = "  ".repeat(self.blocks.len() + 1);
        let label = if given.is_empty() { String::new() } else { format!("{indent}^bb0({}):\n", arguments(&given)) };
        Ok(format!("{{\n{label}{body}{indent}}}"))
    }

    /// Ends the innermost block, and gives those of its statements that matter.
    pub(super) fn close(&mut self, terminator: &str, outputs: &[Written]) -> String {
        let indent = "  ".repeat(self.blocks.len() + 1);
        let mut statements = self.blocks.pop().expect("a block is open").statements;
        let names = outputs.iter().map(|output| &output.name).join(", ");
        let mut needed: FxHashSet<usize> = mentions(&names).collect();
        for statement in statements.iter().rev() {
            if statement.effect || needed.contains(&statement.number) {
                needed.extend(mentions(&statement.text).chain([statement.number]));
            }
        }
        statements.retain(|statement| needed.contains(&statement.number));
        let mut body = String::new();
        for Statement { number, results, text, .. } in statements {
            let head = match results {
                0 => String::new(),
                1 => format!("%{number} = "),
                _ => format!("%{number}:{results} = "),
            };
            body.extend([&*indent, &head, &text, "\n"]);
        }
        let operands = if outputs.is_empty() { String::new() } else { format!(" {names} : {}", types(outputs)) };
        body + &indent + terminator + &operands + "\n"
    }
}

pub fn generic(
    name: &str,
    operands: &[Written],
    attributes: &str,
    regions: &[String],
    results: &[TensorType],
) -> String {
    let names = operands.iter().map(|operand| &operand.name).join(", ");
    let attributes = if attributes.is_empty() { String::new() } else { format!(" <{{{attributes}}}>") };
    let regions = if regions.is_empty() { String::new() } else { format!(" ({})", regions.join(", ")) };
    let results = results.iter().map(spelled).join(", ");
    format!("\"{name}\"({names}){attributes}{regions} : ({}) -> ({results})", types(operands))
}

fn results(number: usize, types: Vec<TensorType>) -> Vec<Written> {
    let several = types.len() > 1;
    let name = |index| if several { format!("%{number}#{index}") } else { format!("%{number}") };
    types.into_iter().enumerate().map(|(index, ty)| Written { name: name(index), ty }).collect()
}

fn elements(tensor: &Tensor) -> String {
    let dtype = tensor.dtype();
    let splat = tensor.splat().filter(|_| !dtype.is_complex());
    let (tensor, shape) = splat.as_ref().map_or((tensor, tensor.shape()), |scalar| (scalar, &[]));
    if tensor.is_empty() {
        return String::new();
    }
    // Versions of MLIR differ in how they pack bools.
    if dtype == DType::Bool || (tensor.len() <= MAX_LISTED && !dtype.is_complex()) {
        let mut rows = literals(tensor);
        for &size in shape.iter().rev() {
            rows = rows.chunks(size).map(list).collect();
        }
        return rows.concat();
    }
    let (digits, mask) = (b"0123456789ABCDEF", u8::MAX >> 8usize.saturating_sub(dtype.bits()));
    let mut text = String::with_capacity(2 * tensor.bytes().len() + 4) + "\"0x";
    for byte in tensor.bytes().iter().map(|byte| usize::from(byte & mask)) {
        text.extend([digits[byte >> 4], digits[byte & 15]].map(char::from));
    }
    text + "\""
}

fn literals(tensor: &Tensor) -> Vec<String> {
    let dtype = tensor.dtype();
    if !dtype.is_float() {
        let literal = |value: i64| match dtype {
            DType::Bool => (value != 0).to_string(),
            DType::U64 => (value as u64).to_string(),
            _ => value.to_string(),
        };
        return tensor.to_i64s().unwrap_or_default().into_iter().map(literal).collect();
    }
    let literal = |(value, bytes): (f64, &[u8])| {
        let mut text = String::from("0x");
        if !value.is_finite() {
            bytes.iter().rev().for_each(|byte| _ = write!(text, "{byte:02X}"));
            return text;
        }
        // Readers round through f64, so the shortest form of an f32 serves only if it survives that.
        let short = format!("{:e}", value as f32);
        let survives = dtype != DType::F64 && short.parse().is_ok_and(|read: f64| f64::from(read as f32) == value);
        let text = if survives { short } else { format!("{value:e}") };
        if text.contains('.') { text } else { text.replace('e', ".0e") }
    };
    tensor.to_f64s().unwrap_or_default().into_iter().zip(tensor.bytes().chunks(dtype.size())).map(literal).collect()
}
