//! The functions that the meta-language has without a `fn` item.

use bytes::Bytes;
use itertools::Itertools;
use rulec_ir::{DType, Dim, Fact, OpError, Tensor, Type, refuse};

use super::operator::{both, bounded, either};
use super::{Interpreter, Note, Val, budget, inside, weights};
use crate::ast::Operator;
use crate::failure::Stop;
use crate::kind::{Kind, elements};
use crate::structure::Degree;

pub struct Builtin {
    pub name: &'static str,
    /// The least and the greatest number of arguments.
    pub arguments: (usize, usize),
    pub result: Kind,
}

macro_rules! builtins {
    ($($name:ident($least:literal, $most:literal) $result:ident,)*) => {
        pub const BUILTINS: &[Builtin] =
            &[$(Builtin { name: stringify!($name), arguments: ($least, $most), result: Kind::$result },)*];
    };
}

builtins! {
    len(1, 1) Int, range(1, 3) Ints, reverse(1, 1) Any, sorted(1, 1) Any, zip(2, 8) Any, enumerate(1, 1) Any,
    position(2, 2) Any, reduce(2, 2) Any, all(1, 1) Bool, any(1, 1) Bool, proven(1, 1) Bool,
    min(1, 2) Any, max(1, 2) Any, abs(1, 1) Any, sum(1, 1) Any, product(1, 1) Any,
    float(1, 1) Float, int(1, 1) Int, floor(1, 1) Int, ceil(1, 1) Int, sqrt(1, 1) Float, exp(1, 1) Float, log(1, 1) Float,
    broadcast_dim(2, 2) Dim, broadcasts(2, 2) Bool, is_fixed(1, 1) Bool, factors_of(1, 1) Dims,
    typical(1, 1) Int, lanes(0, 0) Dim, sources(2, 2) Any, is_linear(2, 2) Bool, is_affine(2, 2) Bool,
    operands_of(2, 2) Any, with_results(2, 2) Graph,
    is_float(1, 1) Bool, is_int(1, 1) Bool, is_signed(1, 1) Bool, bits(1, 1) Int, map(2, 2) Type,
    chars(1, 1) Strs, split(2, 2) Strs, lowercase(1, 1) Str,
    value(1, 1) Any, splat(1, 1) Any, magnitude(1, 1) Float, grain(1, 1) Float, evaluated(1, 1) Tensor,
    seeded(3, 3) Any, stored(4, 4) Any, bytes(1, 1) Any, opaque(3, 3) Any, on(2, 2) Any,
    error(1, 1) Any, remark(1, 1) Any,
}

pub const CONSTANTS: &[(&str, f64)] = &[("pi", std::f64::consts::PI), ("inf", f64::INFINITY), ("nan", f64::NAN)];

/// The most elements that `seeded` makes.
const MAX_SEEDED: usize = 1 << 28;

impl Interpreter<'_> {
    pub(super) fn builtin(&mut self, name: &str, arguments: &[Val]) -> Result<Val, Stop> {
        let length = |argument: &Val| if let Val::List(items) = argument { items.len() } else { 0 };
        budget::spend(arguments.iter().map(length).sum())?;
        Ok(match (name, arguments) {
            ("len", [list]) => list.items()?.len().into(),
            ("range", [end]) => range(0, end.int()?, 1)?,
            ("range", [start, end]) => range(start.int()?, end.int()?, 1)?,
            ("range", [start, end, step]) => range(start.int()?, end.int()?, step.int()?)?,
            ("reverse", [list]) => Val::list(list.items()?.iter().rev().cloned()),
            ("sorted", [list]) => match list.items()?.first() {
                Some(Val::Str(_)) => {
                    Val::list(list.items()?.iter().cloned().sorted_by(|a, b| a.str().ok().cmp(&b.str().ok())))
                }
                _ => {
                    let numbers: Vec<i64> = list.items()?.iter().map(Val::int).try_collect()?;
                    Val::list(numbers.into_iter().sorted().map(Val::from))
                }
            },
            ("zip", lists) => {
                let lists: Vec<&[Val]> = lists.iter().map(Val::items).try_collect()?;
                let Ok(length) = lists.iter().map(|list| list.len()).all_equal_value() else {
                    refuse!("the lists {} differ in length", arguments.iter().join(" and "));
                };
                Val::list((0..length).map(|at| Val::list(lists.iter().map(|list| list[at].clone()))))
            }
            ("enumerate", [list]) => {
                Val::list(list.items()?.iter().enumerate().map(|(at, item)| Val::list([at.into(), item.clone()])))
            }
            ("position", [list, item]) => {
                list.items()?.iter().position(|other| other == item).map_or(Val::None, Val::from)
            }
            ("reduce", [function, list]) => {
                let Some((first, rest)) = list.items()?.split_first() else { refuse!("there is nothing to reduce") };
                rest.iter().try_fold(first.clone(), |so_far, item| {
                    self.call(function, vec![so_far, item.clone()], vec![], None)
                })?
            }
            ("all", [list]) => list.items()?.iter().cloned().try_fold(Val::Bool(true), both)?,
            ("any", [list]) => list.items()?.iter().cloned().try_fold(Val::Bool(false), either)?,
            ("proven", [Val::Open(_)]) => Val::Bool(false),
            ("proven", [condition]) => Val::Bool(condition.bool()?),
            ("min", [list]) => self.builtin("reduce", &[Val::Builtin("min"), list.clone()])?,
            ("max", [list]) => self.builtin("reduce", &[Val::Builtin("max"), list.clone()])?,
            ("min", [Val::Int(a), Val::Int(b)]) => bounded(a.minimum(b))?,
            ("max", [Val::Int(a), Val::Int(b)]) => bounded(a.maximum(b))?,
            ("min", [a, b]) => Val::Float(a.float()?.min(b.float()?)),
            ("max", [a, b]) => Val::Float(a.float()?.max(b.float()?)),
            ("abs", [Val::Int(dim)]) => bounded(dim.maximum(&-dim))?,
            ("abs", [number]) => Val::Float(number.float()?.abs()),
            ("sum", [list]) => {
                list.items()?.iter().try_fold(Val::Int(Dim::ZERO), |a, b| self.binary(Operator::Add, a, b.clone()))?
            }
            ("product", [list]) => {
                list.items()?.iter().try_fold(Val::Int(Dim::ONE), |a, b| self.binary(Operator::Mul, a, b.clone()))?
            }
            ("float", [number]) => Val::Float(number.float()?),
            ("int" | "floor" | "ceil", [whole @ Val::Int(_)]) => whole.clone(),
            ("int", [condition @ (Val::Bool(_) | Val::Open(_))]) => i64::from(condition.bool()?).into(),
            ("int", [number]) => (number.float()? as i64).into(),
            ("floor", [number]) => (number.float()?.floor() as i64).into(),
            ("ceil", [number]) => (number.float()?.ceil() as i64).into(),
            ("sqrt", [number]) => Val::Float(number.float()?.sqrt()),
            ("exp", [number]) => Val::Float(number.float()?.exp()),
            ("log", [number]) => Val::Float(number.float()?.ln()),
            ("broadcast_dim", [a, b]) => bounded(a.dim()?.broadcast(&b.dim()?))?,
            ("broadcasts", [a, b]) => self.decide(Fact::Broadcasts(a.dim()?, b.dim()?)),
            ("is_fixed", [dim]) => Val::Bool(dim.dim()?.as_int().is_some()),
            ("factors_of", [dim]) => Val::list(dim.dim()?.factors().into_iter().map(Val::Int)),
            ("typical", [dim]) => super::typical(&dim.dim()?, self.typical).into(),
            ("lanes", []) if self.is_pricing => Val::Int(Dim::named(super::LANES).maximum(&Dim::ONE)),
            ("lanes", []) => {
                refuse!("only an op's `cost` may ask for `lanes()`, as no result may depend on the device")
            }
            ("sources", [call, axes]) => self.sources(call, axes)?,
            ("is_linear", [call, operands]) => Val::Bool(self.degree(call, operands)? == Degree::Linear),
            ("is_affine", [call, operands]) => {
                Val::Bool(matches!(self.degree(call, operands)?, Degree::Linear | Degree::Affine))
            }
            ("operands_of", [inner, op]) => self.operands_of(inner, op)?,
            ("with_results", [graph, results]) => inside::with_results(graph, results)?,
            ("is_float", [dtype]) => Val::Bool(dtype.dtype()?.is_float()),
            ("is_int", [dtype]) => Val::Bool(dtype.dtype()?.is_int()),
            ("is_signed", [dtype]) => Val::Bool(dtype.dtype()?.is_signed_int()),
            ("bits", [dtype]) => dtype.dtype()?.bits().into(),
            ("map", [key, value]) => Val::Type(Type::Map(key.dtype()?, value.dtype()?)),
            ("chars", [text]) => Val::list(text.str()?.chars().map(|letter| Val::Str(letter.to_string().into()))),
            ("split", [text, separator]) => {
                Val::list(text.str()?.split(separator.str()?).map(|piece| Val::Str(piece.into())))
            }
            ("lowercase", [text]) => Val::Str(text.str()?.to_lowercase().into()),
            ("error" | "remark", [message]) => {
                let text = self.interpolate(message.str()?)?;
                self.notes.push(Note { is_error: name == "error", text });
                Val::None
            }
            _ => self.tensor_builtin(name, arguments)?,
        })
    }

    fn tensor_builtin(&mut self, name: &str, arguments: &[Val]) -> Result<Val, Stop> {
        Ok(match (name, arguments) {
            ("value", [tensor]) => self.listed_elements(tensor)?,
            ("splat", [tensor]) => {
                let scalar =
                    self.info(tensor)?.splat().and_then(|scalar| elements(&rulec_ir::Info::of_constant(&scalar)));
                scalar.map_or(Val::None, |scalar| (&scalar[0]).into())
            }
            ("magnitude", [tensor]) => Val::Float(weights::magnitude(&self.constant_elements(tensor)?)?),
            ("grain", [tensor]) => Val::Float(weights::grain(&self.constant_elements(tensor)?)?),
            ("evaluated", [tensor]) => Val::Literal(self.evaluated(tensor)?),
            ("seeded", [dtype, shape, seed]) => Val::Literal(seeded(dtype.dtype()?, shape.sizes()?, seed.int()?)?),
            ("stored", [file, offset, dtype, shape]) => {
                let (dtype, shape) = (dtype.dtype()?, shape.sizes()?);
                let length = Tensor::count(&shape).and_then(|count| count.checked_mul(dtype.size()));
                let (Some(storage), Some(length), Ok(offset)) = (self.storage, length, offset.int()?.try_into()) else {
                    refuse!("this stored tensor cannot be read: only a `.graph` file has them, at valid offsets");
                };
                let bytes = storage(file.str()?, offset, length).map_err(OpError::Invalid)?;
                Val::Literal(Tensor::from_bytes(dtype, shape, bytes)?)
            }
            ("bytes", [hex]) => {
                let digits = hex.str()?;
                let byte = |at: usize| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
                let bytes = (0..digits.len()).step_by(2).map(byte).collect::<Option<Bytes>>();
                Val::Bytes(bytes.map_or_else(|| hex.expected("pairs of hexadecimal digits"), Ok)?)
            }
            ("on", [device, results]) => {
                let first = results.items().ok().and_then(<[Val]>::first).unwrap_or(results);
                let Val::Tensor { level, value } = first else { return results.expected("the result of an op") };
                self.levels[*level].builder.graph.nodes[value.node.index()].device = Some(device.str()?.into());
                results.clone()
            }
            _ => refuse!("`{name}` does not take {} arguments", arguments.len()),
        })
    }
}

fn range(start: i64, end: i64, step: i64) -> Result<Val, Stop> {
    if step == 0 {
        refuse!("the step of a range cannot be 0");
    }
    let distance = if step > 0 { end.saturating_sub(start) } else { start.saturating_sub(end) };
    let count = u64::try_from(distance).map_or(0, |distance| distance.div_ceil(step.unsigned_abs()));
    budget::spend(count as usize)?;
    Ok(Val::list((0..count as i64).map(|at| Val::from(start + at * step))))
}

/// Floats from -1 to 1, integers from 0 to 7, or bools.
fn seeded(dtype: DType, shape: Vec<usize>, seed: i64) -> Result<Tensor, Stop> {
    let Some(count) = Tensor::count(&shape).filter(|&count| count <= MAX_SEEDED) else {
        refuse!(OpError::Limit, "a seeded tensor has at most {MAX_SEEDED} elements");
    };
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let draw = |_| match dtype {
        _ if dtype.is_float() => random.u32(..1 << 24) as f32 / (1 << 23) as f32 - 1.0,
        DType::Bool => random.u8(..2).into(),
        _ => random.u8(..8).into(),
    };
    Ok(Tensor::new(shape, (0..count).map(draw).collect()).cast(dtype)?)
}
