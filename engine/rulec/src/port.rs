//! What a session takes and gives.

use rulec_formats::{Dimension, Envelope};
use rulec_ir::{DType, Dim, Graph, Symbol, Type};

/// An input or an output.
///
/// ```
/// # use rulec::*;
/// let model = Model::load("examples/block.graph", &Options::default())?;
/// let session = model.session(&SessionOptions { device: Device::Reference, ..SessionOptions::default() })?;
/// let (x, y) = (&session.inputs()[0], &session.outputs()[0]);
/// let axes: &[Axis] = x.shape.as_ref().unwrap();
/// assert_eq!((axes[0].name.as_deref(), axes[2].size, y.dtype()), (Some("batch"), Some(64), Some(DType::F32)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Port {
    /// Its name in the model.
    pub name: String,
    /// As the model declares it, or else as it is inferred. `None` unless it is a tensor of known rank.
    pub shape: Option<Vec<Axis>>,
    /// Whether it is an input that may be left out.
    pub has_default: bool,
    ty: Type,
}

/// An axis has a size, a name, or neither.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Axis {
    /// Its size, if that is fixed.
    pub size: Option<usize>,
    /// The name of its symbolic size.
    pub name: Option<String>,
}

impl Port {
    /// `None` for a sequence or an optional.
    pub fn dtype(&self) -> Option<DType> {
        self.ty.dtype()
    }

    #[doc(hidden)]
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    fn new(name: &str, ty: &Type, has_default: bool, envelope: &Envelope) -> Port {
        let declared = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => Axis { size: Some(*size), name: None },
            Dimension::Named(name) => Axis { size: None, name: Some(name.clone()) },
            Dimension::Unnamed => Axis::default(),
        };
        let inferred = |dim: &Dim| match dim.as_symbol() {
            Some(Symbol::Named(name)) => Axis { size: None, name: Some(name.to_string()) },
            _ => Axis { size: dim.as_usize(), name: None },
        };
        let shape = match envelope.declared_shape(name) {
            Some(shape) => Some(shape.iter().map(declared).collect()),
            None => ty.as_tensor().map(|tensor| tensor.shape.iter().map(inferred).collect()),
        };
        Port { name: name.into(), shape, has_default, ty: ty.clone() }
    }
}

/// The inputs, and the outputs.
pub fn ports(graph: &Graph, envelope: &Envelope) -> [Vec<Port>; 2] {
    let inputs = graph.inputs.iter().map(|at| Port::new(&at.name, &at.declared, at.default.is_some(), envelope));
    let outputs = graph.outputs.iter().map(|at| Port::new(&at.name, &graph[at.value].ty, false, envelope));
    [inputs.collect(), outputs.collect()]
}
