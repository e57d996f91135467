//! The blocks of a model as they grow, and how a value gets from one to another.

use std::ops::{Index, IndexMut};

use indexmap::IndexMap;
use rulec_codegen::{Register, supports};
use rulec_dsl::Library;
use rulec_ir::{Facts, Info, Known, Node, NodeId, OpError, Tensor, Type, Value};
use rulec_optimize::Lowering;
use rustc_hash::FxHashMap;

/// A value, in the block that first had it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Held {
    pub block: usize,
    pub value: Value,
}

pub struct Block<'l> {
    pub lowering: Lowering<'l>,
    /// How many of its facts have been checked before it starts.
    pub inherited: usize,
    /// The register of each input, and of each value that a step or another block may need.
    pub registers: IndexMap<Value, Register>,
    imports: FxHashMap<Held, Value>,
    origins: FxHashMap<Value, Held>,
}

pub struct Blocks<'l> {
    library: &'l Library,
    list: Vec<Block<'l>>,
    pub registers: usize,
}

impl<'l> Blocks<'l> {
    pub fn new(library: &'l Library) -> Blocks<'l> {
        Blocks { library, list: vec![], registers: 0 }
    }

    /// A new block, for a place where `facts` hold.
    pub fn open(&mut self, facts: Facts) -> usize {
        self.list.push(Block {
            inherited: facts.iter().count(),
            lowering: Lowering::new(self.library, facts, supports, &|_| false),
            registers: IndexMap::new(),
            imports: FxHashMap::default(),
            origins: FxHashMap::default(),
        });
        self.list.len() - 1
    }

    pub fn facts(&self, block: usize) -> &Facts {
        &self[block].lowering.graph().facts
    }

    pub fn node(&self, held: Held) -> &Node {
        &self[held.block].lowering.graph()[held.value.node]
    }

    pub fn info(&self, held: Held) -> &Info {
        &self[held.block].lowering.graph()[held.value]
    }

    pub fn held(&self, block: usize, value: Value) -> Held {
        self[block].origins.get(&value).copied().unwrap_or(Held { block, value })
    }

    /// What the node of `held` reads.
    pub fn operands(&self, held: Held) -> Vec<Held> {
        self.node(held).reads().map(|value| self.held(held.block, value)).collect()
    }

    pub fn constant(&mut self, block: usize, tensor: Tensor) -> Held {
        let value = self[block].lowering.constant(tensor);
        self.held(block, value)
    }

    pub fn new_register(&mut self) -> Register {
        self.registers += 1;
        self.registers - 1
    }

    /// What a register holds when `block` starts.
    pub fn receive(&mut self, block: usize, register: Register, ty: Type) -> Held {
        let value = self[block].lowering.input(ty.into());
        self[block].registers.insert(value, register);
        Held { block, value }
    }

    /// Where `held` is once its block has run.
    pub fn register_of(&mut self, held: Held) -> Register {
        if let Some(&register) = self[held.block].registers.get(&held.value) {
            return register;
        }
        let register = self.new_register();
        self[held.block].registers.insert(held.value, register);
        register
    }

    /// The same elements in `block`. Any nodes that this adds are part of the model's node `source`.
    pub fn import(&mut self, block: usize, held: Held, source: NodeId) -> Result<Value, OpError> {
        if held.block == block {
            return Ok(held.value);
        }
        if let Some(&value) = self[block].imports.get(&held) {
            return Ok(value);
        }
        let value = if self.is_better_repeated(held) {
            let node = self.wired(block, self.node(held).clone(), &self.operands(held), source)?;
            self[block].lowering.add(node, source)?[held.value.index as usize]
        } else {
            let register = self.register_of(held);
            self.receive(block, register, self.info(held).ty.clone()).value
        };
        self[block].imports.insert(held, value);
        self[block].origins.entry(value).or_insert(held);
        Ok(value)
    }

    /// `node` with `reads` for its operands and captures, as values of `block`.
    pub fn wired(&mut self, block: usize, mut node: Node, reads: &[Held], source: NodeId) -> Result<Node, OpError> {
        for (value, &held) in node.reads_mut().zip(reads) {
            *value = self.import(block, held, source)?;
        }
        Ok(node)
    }

    /// Whether a register would only get in the way: of packing weights, of knowing elements, or of fusing a view.
    fn is_better_repeated(&self, held: Held) -> bool {
        let (node, info) = (self.node(held), self.info(held));
        let size = |info: &Info| info.ty.as_tensor().map(|ty| ty.size());
        match node.op.as_str() {
            _ if info.constant || info.known != Known::Nothing => true,
            "core.iota" | "core.broadcast" | "core.reshape" | "core.transpose" => true,
            "core.slice" => size(self.info(self.operands(held)[0])) == size(info),
            _ => false,
        }
    }
}

impl<'l> Index<usize> for Blocks<'l> {
    type Output = Block<'l>;

    fn index(&self, block: usize) -> &Block<'l> {
        &self.list[block]
    }
}

impl<'l> IndexMut<usize> for Blocks<'l> {
    fn index_mut(&mut self, block: usize) -> &mut Block<'l> {
        &mut self.list[block]
    }
}
