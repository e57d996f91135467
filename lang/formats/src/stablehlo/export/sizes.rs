//! Symbolic sizes, as arithmetic on the sizes of the inputs.

use itertools::Itertools;
use rulec_ir::{Atom, DType, Dim, Fact, Graph, Tensor, TensorType, refuse};

use super::text::{Writer, Written, generic, quoted, scalar_type};
use crate::dims::lasting;
use crate::{Error, Result};

impl Writer<'_> {
    /// Reads each symbol from the first input that has it, and asserts what the graph relies on, as JAX does.
    pub(super) fn read_sizes(&mut self, graph: &Graph, inputs: &[Written]) -> Result<()> {
        let mut others = vec![];
        for input in inputs {
            for (axis, dim) in input.ty.shape.iter().enumerate().filter(|(_, dim)| dim.as_int().is_none()) {
                let narrow =
                    self.op("get_dimension_size", &[input], &format!(", dim = {axis}"), scalar_type(DType::I32));
                let size = self.op("convert", &[&narrow], "", scalar_type(DType::I64));
                if dim.as_symbol().is_some() && !self.blocks[0].sizes.contains_key(dim) {
                    self.blocks[0].sizes.insert(dim.clone(), size);
                } else {
                    others.push((size, dim, format!("axis {axis} of {} must be {dim}", &input.name[1..])));
                }
            }
        }
        for (size, dim, message) in others {
            let wanted = self.size(dim)?;
            let holds = self.compare("EQ", &size, &wanted);
            self.assert(holds, &message);
        }
        for fact in lasting(&graph.facts) {
            let [a, b] = fact.dims();
            let (direction, a, b) = match fact {
                Fact::Equal(..) => ("EQ", a, b),
                // Sizes are computed in 64 bits here, so the limits of 32 need no check.
                Fact::AtMost(..)
                    if [a, b].iter().any(|dim| dim.as_int().is_some_and(|at| at.abs() >= i32::MAX.into())) =>
                {
                    continue;
                }
                Fact::AtMost(..) => ("LE", a, b),
                Fact::Broadcasts(..) => continue,
            };
            let (a, b) = (self.size(a)?, self.size(b)?);
            let holds = self.compare(direction, &a, &b);
            self.assert(holds, &format!("the model requires {fact}"));
        }
        Ok(())
    }

    fn assert(&mut self, holds: Written, message: &str) {
        let call = r#"api_version = 2 : i32, call_target_name = "shape_assertion", has_side_effect = true"#;
        let text = generic("stablehlo.custom_call", &[holds], call, &[], &[]);
        self.effect(text.replacen("}> :", &format!("}}> {{error_message = {}}} :", quoted(message)), 1), vec![]);
    }

    pub(super) fn compare(&mut self, direction: &str, a: &Written, b: &Written) -> Written {
        self.op(&format!("compare {direction},"), &[a, b], "", TensorType { dtype: DType::Bool, ..a.ty.clone() })
    }

    /// An elementwise op whose result is like its last operand.
    pub(super) fn like(&mut self, name: &str, operands: &[&Written]) -> Written {
        self.op(name, operands, "", operands[operands.len() - 1].ty.clone())
    }

    /// An i64 scalar.
    pub(super) fn size(&mut self, dim: &Dim) -> Result<Written> {
        if let Some(value) = dim.as_int() {
            return Ok(self.constant(&Tensor::scalar(value)));
        }
        if let Some(size) = self.blocks[0].sizes.get(dim) {
            return Ok(size.clone());
        }
        let mut terms = vec![];
        for (atoms, coefficient) in dim.terms() {
            let mut factors: Vec<Written> = atoms.iter().map(|atom| self.atom(atom)).try_collect()?;
            factors.extend((coefficient != 1 || atoms.is_empty()).then(|| self.constant(&Tensor::scalar(coefficient))));
            terms.extend(factors.into_iter().reduce(|a, b| self.like("multiply", &[&a, &b])));
        }
        Ok(terms.into_iter().reduce(|a, b| self.like("add", &[&a, &b])).expect("a symbolic size has a term"))
    }

    fn atom(&mut self, atom: &Atom) -> Result<Written> {
        let (first, second) = match atom {
            Atom::Symbol(symbol) => match self.blocks[0].sizes.get(&(*symbol).into()) {
                Some(size) => return Ok(size.clone()),
                None => refuse!(Error::Unsupported, "it has a size that depends on data"),
            },
            Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) | Atom::Broadcast(a, b) => (a, b),
        };
        let (a, b, zero, one) = (self.size(first)?, self.size(second)?, self.size(&Dim::ZERO)?, self.size(&Dim::ONE)?);
        Ok(match atom {
            Atom::Min(..) => self.like("minimum", &[&a, &b]),
            Atom::Max(..) => self.like("maximum", &[&a, &b]),
            Atom::Broadcast(..) => {
                let is_one = self.compare("EQ", &a, &one);
                self.like("select", &[&is_one, &b, &a])
            }
            _ if Dim::ZERO.surely_le(first) && Dim::ONE.surely_le(second) => self.like("divide", &[&a, &b]),
            // StableHLO's division truncates, and cannot take 0.
            _ => {
                let is_zero = self.compare("EQ", &b, &zero);
                let b = self.like("select", &[&is_zero, &one, &b]);
                let rest = self.like("remainder", &[&a, &b]);
                let raised = self.like("add", &[&rest, &b]);
                let rest = self.like("remainder", &[&raised, &b]);
                let multiple = self.like("subtract", &[&a, &rest]);
                let quotient = self.like("divide", &[&multiple, &b]);
                self.like("select", &[&is_zero, &zero, &quotient])
            }
        })
    }

    /// An i64 tensor of `shape`.
    pub(super) fn sizes_shaped(&mut self, dims: &[Dim], shape: &[usize]) -> Result<Written> {
        if let Some(values) = dims.iter().map(Dim::as_int).collect::<Option<Vec<i64>>>() {
            return Ok(self.constant(&Tensor::new(shape.to_vec(), values)));
        }
        let mut parts = vec![];
        for dim in dims {
            let size = self.size(dim)?;
            parts.push(self.op("reshape", &[&size], "", TensorType::new(DType::I64, [Dim::ONE])));
        }
        let vector = TensorType::new(DType::I64, [dims.len().into()]);
        let joined = self.op("concatenate", &parts.iter().collect_vec(), ", dim = 0", vector);
        let ty = TensorType::new(DType::I64, shape.iter().copied().map(Dim::from));
        Ok(if shape.len() == 1 { joined } else { self.op("reshape", &[&joined], "", ty) })
    }

    pub(super) fn sizes(&mut self, dims: &[Dim]) -> Result<Written> {
        self.sizes_shaped(dims, &[dims.len()])
    }
}
