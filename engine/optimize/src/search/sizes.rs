//! The typical size of each symbol, at which forms are compared.

use rulec_dsl::{TYPICAL_SIZE, typical};
use rulec_ir::{Bindings, Dim, Graph, Info, Symbol};

use crate::error::{PassError, Result};

pub struct Sizes(Bindings);

impl Sizes {
    /// An input's first axis is a batch of 1, unless `given` says otherwise.
    pub fn new(graph: &Graph, given: &[(String, usize)]) -> Result<Sizes> {
        let mut sizes = Bindings::new();
        for (axis, dim) in graph.inputs.iter().flat_map(|input| input.declared.dims().iter().enumerate()) {
            let alone = axis == 0 && graph.inputs.iter().any(|input| input.declared.dims().len() > 1);
            dim.visit_symbols(&mut |symbol| _ = sizes.entry(symbol).or_insert(if alone { 1 } else { TYPICAL_SIZE }));
        }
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
