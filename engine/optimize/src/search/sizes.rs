//! The typical size of each symbol, at which forms are compared.

use rulec_dsl::{TYPICAL_SIZE, typical};
use rulec_ir::{Atom, Bindings, Dim, Graph, Info, Symbol};
use rustc_hash::FxHashSet;

use crate::error::{PassError, Result};

pub struct Sizes(Bindings);

impl Sizes {
    /// An input's first axis is a batch of 1, unless a later axis has its name too, or `given` says otherwise.
    pub fn new(graph: &Graph, given: &[(String, usize)]) -> Result<Sizes> {
        let mut sizes = Bindings::new();
        let later = || graph.inputs.iter().flat_map(|input| input.declared.dims().iter().skip(1));
        let lengths: FxHashSet<Symbol> = later().filter_map(Dim::as_symbol).map(Symbol::given).collect();
        let has_batch = later().next().is_some();
        for (axis, dim) in graph.inputs.iter().flat_map(|input| input.declared.dims().iter().enumerate()) {
            let is_batch = |symbol: Symbol| has_batch && axis == 0 && !lengths.contains(&symbol.given());
            let size = |symbol| if is_batch(symbol) { 1 } else { TYPICAL_SIZE };
            dim.visit_symbols(&mut |symbol| _ = sizes.entry(symbol).or_insert(size(symbol)));
        }
        let results = graph.with_regions().into_iter().flat_map(Graph::ops).flat_map(|node| &node.results);
        results.flat_map(|info| info.ty.dims()).for_each(|size| make_room_for_windows(size, &mut sizes));
        for (name, size) in given {
            let typical = sizes.get_mut(&Symbol::Named(name.as_str().into()));
            let typical = typical.ok_or_else(|| PassError::UnknownSymbol(name.clone()))?;
            *typical = (*size).min(rulec_ir::MAX_DIM as usize) as i64;
        }
        Ok(Sizes(sizes))
    }

    pub fn bindings(&self) -> &Bindings {
        &self.0
    }

    pub fn of(&self, dim: &Dim) -> u64 {
        typical(dim, Some(&self.0)).max(0) as u64
    }

    pub fn elements(&self, info: &Info) -> u64 {
        info.ty.dims().iter().map(|dim| self.of(dim)).fold(1, u64::saturating_mul)
    }

    pub fn bytes(&self, info: &Info) -> u64 {
        self.elements(info).saturating_mul(info.ty.dtype().map_or(4, |dtype| dtype.size() as u64))
    }
}

/// A waveform of the usual length may hold no window at all, and then all forms of what follows cost the same. So where
/// `size` is a quotient that comes to nothing, its symbols grow until it does not, if that happens soon.
fn make_room_for_windows(size: &Dim, sizes: &mut Bindings) {
    if size.eval(sizes).is_none_or(|count| count > 0) {
        return;
    }
    let (mut divides, mut clamps) = (false, false);
    size.visit_atoms(&mut |atom| {
        divides |= matches!(atom, Atom::Div(..));
        clamps |= matches!(atom, Atom::Min(..) | Atom::Max(..));
    });
    let grown = |factor: i64| {
        let is_length = |symbol, value| value >= TYPICAL_SIZE && size.any_symbol(|own| own == symbol);
        let grow = |(&symbol, &value): (&Symbol, &i64)| {
            (symbol, if is_length(symbol, value) { value.max(TYPICAL_SIZE * factor) } else { value })
        };
        Bindings::from_iter(sizes.iter().map(grow))
    };
    let roomy = [4, 16, 64].into_iter().map(grown).find(|grown| size.eval(grown) > Some(0));
    if let Some(roomy) = roomy.filter(|_| divides && !clamps) {
        *sizes = roomy;
    }
}

#[cfg(test)]
mod tests {
    use rulec_ir::{Attrs, DType, Node, TensorType};

    use super::*;

    /// The typical length of a waveform, in a graph that makes `frames(length)` frames of it.
    fn length_for(frames: impl Fn(&Dim) -> Dim, given: &[(String, usize)]) -> u64 {
        let (mut graph, length) = (Graph::default(), Dim::named("length"));
        let of_length = |size: Dim| Info::from(TensorType::new(DType::F32, [Dim::ONE, size]));
        let waveform = graph.add_input("waveform", of_length(length.clone()));
        graph.push(Node::new(
            "onnx.Conv".into(),
            Attrs::default(),
            vec![Some(waveform)],
            vec![of_length(frames(&length))],
        ));
        Sizes::new(&graph, given).unwrap().of(&length)
    }

    #[test]
    fn a_first_axis_is_no_batch_if_a_later_one_has_its_name() {
        let mut graph = Graph::default();
        for names in [["nodes", "nodes@2"], ["nodes@3", "width"], ["batch", "width@2"]] {
            graph.add_input("", TensorType::new(DType::F32, names.map(Dim::named)).into());
        }
        let sizes = Sizes::new(&graph, &[]).unwrap();
        assert_eq!(["nodes", "nodes@3", "batch"].map(|name| sizes.of(&Dim::named(name))), [128, 128, 1]);
    }

    #[test]
    fn a_waveform_is_priced_at_a_length_that_holds_a_window() {
        let windows = |width: i64| move |length: &Dim| &(length - &width.into()).floor_div(&128i64.into()) + &Dim::ONE;
        assert_eq!([64, 256, 1024].map(|width| length_for(windows(width), &[])), [128, 512, 2048]);
        assert_eq!(length_for(windows(256), &[("length".into(), 100)]), 100);
        // What is left beyond a limit is meant to be nothing.
        assert_eq!(length_for(|length| windows(256)(length).maximum(&Dim::ZERO), &[]), 128);
    }
}
