//! Groups a graph's nodes into stages, for any device.
//!
//! Elementwise ops and views build up formulas and cost nothing by themselves. A stage appears where an op needs
//! a loop of its own, or where a formula is better stored than evaluated again.

mod attention;
mod contraction;
mod epilogue;
mod formula;
mod layout;
mod movement;
mod nodes;
mod sharing;
mod stage;
mod updates;
mod window;
mod words;

use indexmap::{IndexMap, IndexSet};
use rulec_ir::{DType, Dim, Fact, Graph, OpError, Tensor, refuse};

pub use formula::{Formula, Op};
pub use layout::{Affine, Axis, Remap, View, merged, typical};
pub use stage::{Attention, Kind, Patches, Product, Right, Stage};
pub use window::identity_bits;
pub use words::{ByteProducts, Words};

use crate::plan::{Buffer, BufferId, Extent, Port};
use crate::supports;

/// Bounds the size of a kernel, and so the time that LLVM takes.
const MAX_TERMS: usize = 48;

/// A dense array of elements. Stages write all of it before any reads it.
pub struct Storage {
    pub dtype: DType,
    pub count: Dim,
    /// `Unused` for a temporary, which has no place yet.
    pub home: Buffer,
}

impl Storage {
    pub fn bytes(&self) -> Dim {
        &self.count * &self.dtype.size().into()
    }
}

#[derive(Default)]
pub struct Fusion {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub facts: Vec<Fact>,
    pub extents: Vec<Extent>,
    pub constants: Vec<Tensor>,
    pub storage: Vec<Storage>,
    pub stages: Vec<Stage>,
    /// Positions that a guard has shown to lie from 0 to below a size.
    in_range: IndexSet<(Formula, Dim)>,
    byte_products: ByteProducts,
    /// Whether the device multiplies f16 operands as they are, into f32 sums.
    keeps_halves: bool,
}

pub fn fuse(graph: &Graph, byte_products: ByteProducts) -> Result<Fusion, OpError> {
    fuse_into(graph, Fusion { byte_products, ..Fusion::default() })
}

/// `empty` says what the device can do.
pub fn fuse_into(graph: &Graph, empty: Fusion) -> Result<Fusion, OpError> {
    if let Some(node) = graph.nodes.iter().find(|node| !supports(graph, node)) {
        refuse!("{} cannot be compiled", node.describe());
    }
    let mut fusion = Fusion { facts: graph.facts.iter().cloned().collect(), ..empty };
    let mut formulas: Vec<Option<Formula>> = vec![None; graph.nodes.len()];
    for (position, input) in graph.inputs.iter().enumerate() {
        let ty = nodes::type_of(&graph[input.value.node]);
        let view = fusion.allocate_at(Buffer::Input(position), ty.dtype, &ty.shape);
        fusion.inputs.push(port(&input.name, &view, &ty.shape));
        formulas[input.value.node.index()] = Some(Formula::load(view, &ty.shape));
    }

    let mut extents = IndexMap::new();
    let shared = sharing::shared_nodes(graph);
    for (id, node) in graph.iter() {
        let ty = nodes::type_of(node);
        extents.entry(ty.shape.clone()).or_insert_with(|| Extent { shape: ty.shape.to_vec(), node: node.describe() });
        if node.is_input() {
            continue;
        }
        let operands: Option<Vec<&Formula>> = node.reads().map(|value| formulas[value.node.index()].as_ref()).collect();
        let Some(operands) = operands else {
            refuse!("{} reads an input that the graph does not list", node.describe())
        };
        let mut formula = fusion.node(node, &operands)?;
        // Equal sizes may be spelt differently, and the users' attributes follow the node's spelling.
        formula.shape = ty.shape.to_vec();
        let store = shared[id.index()] && !fusion.is_weights(&formula);
        formulas[id.index()] = Some(if store { fusion.settle(&formula) } else { fusion.bound(formula) });
    }
    fusion.extents = extents.into_values().collect();

    for output in &graph.outputs {
        let Some(formula) = &mut formulas[output.value.node.index()] else {
            refuse!("the output `{}` is an input that the graph does not list", output.name);
        };
        let view = fusion.hand_out(formula);
        fusion.outputs.push(port(&output.name, &view, &formula.shape));
        *formula = Formula::load(view, &formula.shape);
    }
    epilogue::merge(&mut fusion);
    attention::group(&mut fusion);
    updates::sink(&mut fusion);
    Ok(fusion)
}

fn port(name: &str, view: &View, shape: &[Dim]) -> Port {
    Port { name: name.into(), dtype: view.dtype, shape: shape.to_vec(), buffer: view.buffer }
}

impl Fusion {
    pub fn keeping_halves(byte_products: ByteProducts) -> Fusion {
        Fusion { byte_products, keeps_halves: true, ..Fusion::default() }
    }

    fn allocate_at(&mut self, home: Buffer, dtype: DType, shape: &[Dim]) -> View {
        self.storage.push(Storage { dtype, count: Dim::product(shape), home });
        View { buffer: BufferId(self.storage.len() as u32 - 1), dtype, at: Affine::dense(shape) }
    }

    fn allocate(&mut self, dtype: DType, shape: &[Dim]) -> View {
        self.allocate_at(Buffer::Unused, dtype, shape)
    }

    /// `order` lists the axes as they lie in memory.
    fn allocate_in(&mut self, dtype: DType, shape: &[Dim], order: &[usize]) -> View {
        View { at: Affine::dense_in(shape, order), ..self.allocate(dtype, shape) }
    }

    fn push(&mut self, kind: Kind, formula: Formula, target: View) {
        self.stages.push(Stage { kind, formula, target, guard: None });
    }

    /// Stores the elements in a new buffer, with the axes in this order.
    fn copy_in(&mut self, formula: &Formula, order: &[usize]) -> View {
        let target = self.allocate_in(formula.dtype(), &formula.shape, order);
        self.push(Kind::Map, formula.clone(), target.clone());
        target
    }

    /// Stores the elements in row-major order.
    fn copy(&mut self, formula: &Formula) -> View {
        self.copy_in(formula, &Vec::from_iter(0..formula.shape.len()))
    }

    /// Whether it reads only constants, and one of them in full. Each product that needs it packs it once.
    fn is_weights(&self, formula: &Formula) -> bool {
        formula.views().all(|view| self.constant_behind(view).is_some())
            && formula.views().any(|view| view.at.reach(&formula.shape) == formula.count())
    }

    pub fn constant_behind(&self, view: &View) -> Option<&Tensor> {
        match self.storage.get(view.buffer.index())?.home {
            Buffer::Constant(number) => Some(&self.constants[number]),
            _ => None,
        }
    }

    /// The elements in memory, copied only if they are not there yet.
    fn view(&mut self, formula: &Formula) -> View {
        formula.as_view().cloned().unwrap_or_else(|| self.copy_in(formula, &formula.storage_order(formula.shape.len())))
    }

    /// An equal formula that is cheap to evaluate many times.
    fn settle(&mut self, formula: &Formula) -> Formula {
        if formula.is_leaf() { formula.clone() } else { Formula::load(self.view(formula), &formula.shape) }
    }

    fn bound(&mut self, formula: Formula) -> Formula {
        if formula.terms().len() > MAX_TERMS { self.settle(&formula) } else { formula }
    }

    /// A buffer that holds exactly these elements and outlives the run.
    fn hand_out(&mut self, formula: &Formula) -> View {
        let whole = |view: &&View| {
            view.at == Affine::dense(&formula.shape) && self.storage[view.buffer.index()].count == formula.count()
        };
        let view = formula.as_view().filter(whole).cloned().unwrap_or_else(|| self.copy(formula));
        let storage = &mut self.storage[view.buffer.index()];
        if storage.home == Buffer::Unused {
            storage.home = Buffer::Result { size: storage.bytes() };
        }
        view
    }
}
