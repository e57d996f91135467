//! Axes of an ONNX model's inputs that share a name, and yet differ in size.
//!
//! A session takes them to be equal, which makes for better code. But ONNX Runtime never compares them, so models are
//! published whose mask is longer than their tokens though both are `[batch, sequence]`. The first run that shows this
//! starts a second session, in which every axis has a size of its own.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Mutex, OnceLock, PoisonError};

use rulec_dsl::specialize;
use rulec_ir::{Bindings, Datum, Dim, Graph, Symbol, TensorType};
use rulec_runtime::Profile;
use rulec_session::with_deep_stack;

use crate::{Error, Model, SessionOptions};

/// The position of an input, and one of its axes.
type Axis = (usize, usize);

pub struct Namesakes {
    /// Each axis whose name an earlier one has, after that name and the earlier axis.
    pairs: Vec<(Symbol, Axis, Axis)>,
    /// In a lock only because a model cannot be shared between threads.
    model: Mutex<Model>,
    options: SessionOptions,
    apart: OnceLock<rulec_session::Session>,
}

impl Namesakes {
    /// `None` if there are none, or if the model's format or its rewriting has made them equal.
    pub fn of(model: &Model, options: &SessionOptions) -> Option<Box<Namesakes>> {
        let (mut first, mut pairs) = (HashMap::new(), vec![]);
        let inputs = model.graph.inputs.iter().enumerate();
        for (position, input) in inputs.filter(|(_, input)| model.envelope.declared_shape(&input.name).is_some()) {
            let symbols = input.declared.dims().iter().enumerate().filter_map(|(at, dim)| Some((at, dim.as_symbol()?)));
            for (axis, symbol) in symbols {
                match first.entry(symbol) {
                    Entry::Occupied(earlier) => pairs.push((symbol, *earlier.get(), (position, axis))),
                    Entry::Vacant(slot) => _ = slot.insert((position, axis)),
                }
            }
        }
        (!pairs.is_empty() && !model.requires_facts).then(|| {
            let model = Mutex::new(model.with_graph(Graph::default()));
            Box::new(Namesakes { pairs, model, options: options.clone(), apart: OnceLock::new() })
        })
    }

    /// A name that stands for two sizes in these inputs, and those sizes.
    pub fn conflict(&self, inputs: &[Datum]) -> Option<(Symbol, [usize; 2])> {
        let size = |(input, axis): Axis| inputs.get(input)?.shape().get(axis).copied();
        let mut sizes =
            self.pairs.iter().filter_map(|&(name, earlier, later)| Some((name, [size(earlier)?, size(later)?])));
        sizes.find(|(_, [earlier, later])| earlier != later)
    }

    /// Runs `graph`, which is the model's, with no two axes taken to be equal.
    pub fn run_apart(
        &self,
        graph: &Graph,
        inputs: Vec<Datum>,
        staying: &[bool],
        profile: Profile,
    ) -> Result<Vec<Datum>, Error> {
        let session = match self.apart.get() {
            Some(session) => session,
            // No lock is held while it compiles, which a child that is forked meanwhile could never take.
            None => {
                let started = with_deep_stack(|| self.start(graph))?;
                self.apart.get_or_init(|| started)
            }
        };
        Ok(session.run_keeping(inputs, staying, profile)?)
    }

    fn start(&self, graph: &Graph) -> Result<rulec_session::Session, Error> {
        let mut model = self.model.lock().unwrap_or_else(PoisonError::into_inner).with_graph(graph.clone());
        for &(name, _, (position, axis)) in &self.pairs {
            let input = &mut model.graph.inputs[position];
            if let Some(ty) = input.declared.as_tensor() {
                let mut shape = ty.shape.to_vec();
                shape[axis] = Dim::named(&format!("{name}_{}_dim{axis}", input.name));
                input.declared = TensorType::new(ty.dtype, shape).into();
            }
        }
        model.graph = specialize(&model.library, &model.graph, &Bindings::new())?;
        Ok(model.session(&self.options)?.inner)
    }
}
