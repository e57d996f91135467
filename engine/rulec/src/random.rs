//! Seeded inputs for a model that was given none.

use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use itertools::Itertools;
use rulec_formats::input_symbols;
use rulec_ir::{Bindings, DType, Datum, Dim, Graph, OpError, Symbol, Tensor, Type, refuse};

/// Tried in turn. Strided windows and patches need the larger ones.
const SIZES: [i64; 12] = [8, 16, 32, 64, 128, 224, 256, 12, 4, 3, 2, 1];

/// A failed allocation aborts the process, so a declared size above this is refused first.
const MAX_ELEMENTS: usize = 1 << 30;

/// A value for each input of `graph` that has no default. `model` has the same symbols, and the outputs.
pub fn inputs(graph: &Graph, model: &Graph, seed: u64) -> Result<Vec<(String, Datum)>, OpError> {
    let (mut random, bindings) = (Rng::with_seed(seed), sizes(graph, &totals(model)));
    let needed = graph.inputs.iter().filter(|input| input.default.is_none());
    needed
        .map(|input| match datum(&input.declared, &bindings, &mut random) {
            Some(datum) => Ok((input.name.to_string(), datum)),
            None => refuse!(
                OpError::Unsupported,
                "cannot make up a value of type {} for the input `{}`",
                input.declared,
                input.name
            ),
        })
        .collect()
}

/// The sizes that may stand for the sum of two others, as the length of a decoder's mask does for its cache and its new
/// tokens. Files leave that unsaid, so they are those that no output has, where some output has such a sum.
fn totals(model: &Graph) -> Vec<Symbol> {
    let symbols = input_symbols(model);
    let given = Vec::from_iter(model.output_values().flat_map(|value| model[value].ty.dims()));
    let is_given = |(&a, &b): (&Symbol, &Symbol)| given.contains(&&(&Dim::from(a) + &Dim::from(b)));
    let mut totals = if symbols.iter().tuple_combinations().any(is_given) { Vec::from_iter(symbols) } else { vec![] };
    given.iter().for_each(|dim| dim.visit_symbols(&mut |symbol| totals.retain(|&other| other != symbol)));
    totals
}

/// The first choice that satisfies the facts. If none does, the run will say what is wrong with the first.
fn sizes(graph: &Graph, totals: &[Symbol]) -> Bindings {
    let symbols = input_symbols(graph);
    let is_batch = |symbol: Symbol| {
        graph.inputs.iter().any(|input| matches!(input.declared.dims(), [first, _, ..] if *first == symbol.into()))
    };
    let choose = |(batch, other): (i64, i64)| -> Bindings {
        let size = |symbol| if is_batch(symbol) { batch } else { other * if totals.contains(&symbol) { 2 } else { 1 } };
        let free: Bindings = symbols.iter().map(|&symbol| (symbol, size(symbol))).collect();
        let solved = |symbol: Symbol| graph.facts.simplify(&Dim::from(symbol)).eval(&free);
        free.iter().map(|(&symbol, &size)| (symbol, solved(symbol).unwrap_or(size))).collect()
    };
    let mut choices = SIZES.into_iter().flat_map(|size| [(2, size), (size, size), (1, size)]).map(choose);
    let valid = |sizes: &Bindings| sizes.values().all(|&size| size >= 0) && graph.facts.broken_by(sizes).is_none();
    choices.find(valid).unwrap_or_else(|| choose((2, SIZES[0])))
}

fn datum(ty: &Type, bindings: &Bindings, random: &mut Rng) -> Option<Datum> {
    Some(match ty {
        Type::Tensor(ty) => tensor(ty.dtype, ty.eval_shape(bindings)?, random)?.into(),
        Type::Unranked(dtype) => tensor(*dtype, vec![], random)?.into(),
        Type::Sequence(item) => Datum::Sequence((0..2).map(|_| datum(item, bindings, random)).collect::<Option<_>>()?),
        Type::Optional(item) => Datum::Optional(datum(item, bindings, random).map(Arc::new)),
        Type::Map(key, value) => {
            Datum::Map { keys: tensor(*key, vec![1], random)?.into(), values: tensor(*value, vec![1], random)?.into() }
        }
        _ => return None,
    })
}

fn tensor(dtype: DType, shape: Vec<usize>, random: &mut Rng) -> Option<Tensor> {
    let elements = 0..Tensor::count(&shape).filter(|&count| count <= MAX_ELEMENTS)?;
    if dtype == DType::String {
        let letter = |_| Bytes::from_static(if random.bool() { b"a" } else { b"b" });
        Some(Tensor::from_strings(shape, elements.map(letter).collect()))
    } else if dtype.is_float() {
        Tensor::new(shape, elements.map(|_| random.f32() * 2.0 - 1.0).collect()).cast(dtype).ok()
    } else {
        Tensor::new(shape, elements.map(|_| random.u8(0..2)).collect()).cast(dtype).ok()
    }
}
