//! Writes symbolic sizes as arithmetic on the shapes of tensors.

use rulec_ir::{Atom, Attr, Dim, Node, Tensor, refuse};

use super::writer::{Block, Sizes, Writer, standard_node};
use crate::onnx::AttributeValue;
use crate::{Error, Result};

pub const OP: &str = "core.dims";

/// The same, from a rule that gains more than the nodes of that arithmetic cost.
pub const WANTED_OP: &str = "core.sizes";

/// The first opset whose `Min`, `Max` and `Equal` all take 64-bit integers.
pub const OPSET_WITH_INTEGER_ORDER: u32 = 12;

impl Writer<'_> {
    pub fn write_dims(&mut self, block: &mut Block, sizes: &mut Sizes, node: &Node, results: &[String]) -> Result<()> {
        let list = |name| node.attrs.get(name).and_then(Attr::as_list).unwrap_or_default().iter();
        let shape: Vec<i64> = list("shape").filter_map(Attr::as_int).collect();
        let [result] = results else { refuse!("it must have one result") };
        let mut arithmetic = Arithmetic { writer: self, block, sizes };
        let parts = list("values").filter_map(Attr::as_dim).map(|dim| arithmetic.dim(dim));
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        if parts.is_empty() {
            parts.push(arithmetic.constant(vec![]));
        }
        let joined = if shape.len() == 1 { result.clone() } else { self.space.values.invent("sizes") };
        self.push(block, standard_node("Concat", parts, joined.clone(), vec![("axis", AttributeValue::Int(0))]));
        if shape.len() != 1 {
            let shape = self.constant(block, Tensor::vector(shape));
            self.push(block, standard_node("Reshape", vec![joined, shape], result.clone(), vec![]));
        }
        Ok(())
    }
}

/// Each method gives the name of a vector of one element.
struct Arithmetic<'a, 'l> {
    writer: &'a mut Writer<'l>,
    block: &'a mut Block,
    sizes: &'a mut Sizes,
}

impl Arithmetic<'_, '_> {
    fn constant(&mut self, values: Vec<i64>) -> String {
        self.writer.constant(self.block, Tensor::vector(values))
    }

    fn apply(&mut self, op_type: &str, inputs: &[&String]) -> String {
        let result = self.writer.space.values.invent("size");
        let inputs = inputs.iter().map(|&input| input.clone()).collect();
        self.writer.push(self.block, standard_node(op_type, inputs, result.clone(), vec![]));
        result
    }

    fn dim(&mut self, dim: &Dim) -> Result<String> {
        if let Some(name) = self.sizes.computed.get(dim) {
            return Ok(name.clone());
        }
        // A body numbers its own fresh symbols, so only named ones mean the same on the model's inputs.
        let on_input = self.writer.space.input_sizes.axes.get(dim).filter(|_| !dim.has_fresh_symbol());
        let name = match (dim.as_int(), on_input.or(self.sizes.axes.get(dim)).cloned(), dim.as_atom()) {
            (Some(value), ..) => self.constant(vec![value]),
            (_, Some((tensor, axis)), _) => {
                let (shape, axis) = (self.apply("Shape", &[&tensor]), self.constant(vec![axis as i64]));
                self.apply("Gather", &[&shape, &axis])
            }
            (.., Some(atom)) => self.atom(atom)?,
            _ => self.polynomial(dim)?,
        };
        self.sizes.computed.insert(dim.clone(), name.clone());
        Ok(name)
    }

    fn polynomial(&mut self, dim: &Dim) -> Result<String> {
        let mut terms = vec![];
        for (atoms, coefficient) in dim.terms() {
            let coefficient = (coefficient != 1).then(|| Dim::from(coefficient));
            let factors = atoms.iter().cloned().map(Dim::from).chain(coefficient).map(|factor| self.dim(&factor));
            let factors = factors.collect::<Result<_, _>>()?;
            terms.push(self.combine("Mul", factors, 1));
        }
        Ok(self.combine("Add", terms, 0))
    }

    fn combine(&mut self, op_type: &str, parts: Vec<String>, unit: i64) -> String {
        parts.into_iter().reduce(|a, b| self.apply(op_type, &[&a, &b])).unwrap_or_else(|| self.constant(vec![unit]))
    }

    fn atom(&mut self, atom: &Atom) -> Result<String> {
        let (first, second) = match atom {
            Atom::Symbol(symbol) => refuse!(Error::Unsupported, "no tensor within reach has the size `{symbol}`"),
            Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) | Atom::Broadcast(a, b) => (a, b),
        };
        let (a, b) = (self.dim(first)?, self.dim(second)?);
        if matches!(atom, Atom::Div(..)) && Dim::ZERO.surely_le(first) && Dim::ONE.surely_le(second) {
            return Ok(self.apply("Div", &[&a, &b]));
        }
        if self.writer.envelope.opset() < OPSET_WITH_INTEGER_ORDER {
            refuse!(
                Error::Unsupported,
                "the size `{}` needs opset {OPSET_WITH_INTEGER_ORDER}",
                Dim::from(atom.clone())
            );
        }
        let (zero, one) = (self.dim(&Dim::ZERO)?, self.dim(&Dim::ONE)?);
        Ok(match atom {
            Atom::Min(..) => self.apply("Min", &[&a, &b]),
            Atom::Max(..) => self.apply("Max", &[&a, &b]),
            Atom::Broadcast(..) => {
                let is_one = self.apply("Equal", &[&a, &one]);
                self.apply("Where", &[&is_one, &b, &a])
            }
            // ONNX's `Div` truncates and cannot take 0, but its `Mod` has the divisor's sign.
            _ => {
                let is_zero = self.apply("Equal", &[&b, &zero]);
                let divisor = self.apply("Where", &[&is_zero, &one, &b]);
                let rest = self.apply("Mod", &[&a, &divisor]);
                let multiple = self.apply("Sub", &[&a, &rest]);
                let quotient = self.apply("Div", &[&multiple, &divisor]);
                self.apply("Where", &[&is_zero, &zero, &quotient])
            }
        })
    }
}
