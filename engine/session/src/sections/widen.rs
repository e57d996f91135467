//! Types for values whose shapes only a run reveals.

use std::sync::Mutex;

use rulec_ir::{Bindings, Datum, Dim, Info, Known, Symbol, TensorType, Value};
use rulec_runtime::lock;
use rustc_hash::FxHashMap;

/// Takes each unforeseen size to be fixed until it changes, and from then on gives it a symbol. So what never varies
/// is compiled for its size, and a state that grows in a loop costs one more compilation rather than one a trip.
pub struct Widening {
    outline: u64,
    /// `None` is a size that has varied.
    seen: Mutex<FxHashMap<Value, Vec<Option<usize>>>>,
}

impl Widening {
    pub fn new(outline: u64) -> Widening {
        Widening { outline, seen: Mutex::default() }
    }

    /// What later sections may know of `datum`: as much of `expected` as is true of it. Binds the new symbols.
    pub fn describe(&self, value: Value, expected: &Info, datum: &Datum, bindings: &mut Bindings) -> Info {
        let Some((dtype, shape)) = datum.layout() else { return datum.ty().into() };
        let foreseen = expected.ty.as_tensor().filter(|ty| ty.dtype == dtype && ty.rank() == shape.len());
        let holds = |dim: &Dim, size: usize, bindings: &Bindings| {
            !dim.has_fresh_symbol() && dim.eval(bindings) == Some(size as i64)
        };
        if foreseen.is_some_and(|ty| ty.shape.iter().zip(shape).all(|(dim, &size)| holds(dim, size, bindings))) {
            let known = match &expected.known {
                Known::Dims(dims) if !dims.iter().any(Dim::has_fresh_symbol) => expected.known.clone(),
                _ => Known::Nothing,
            };
            return Info { ty: expected.ty.clone(), constant: false, known };
        }
        let mut seen = lock(&self.seen);
        let fixed = seen.entry(value).or_default();
        if fixed.len() != shape.len() {
            *fixed = shape.iter().copied().map(Some).collect();
        }
        let dims = shape.iter().zip(fixed).enumerate().map(|(axis, (&size, fixed))| {
            let dim = foreseen.map(|ty| &ty.shape[axis]);
            if let Some(dim) = dim.filter(|dim| holds(dim, size, bindings)) {
                return dim.clone();
            }
            if *fixed == Some(size) && !dim.is_some_and(Dim::has_fresh_symbol) {
                return size.into();
            }
            *fixed = None;
            let name = format!("?{}.{}.{}.{axis}", self.outline, value.node.index(), value.index);
            let symbol = Symbol::Named(name.as_str().into());
            bindings.insert(symbol, size as i64);
            symbol.into()
        });
        TensorType::new(dtype, dims).into()
    }
}
