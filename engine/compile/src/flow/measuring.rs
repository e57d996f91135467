//! Makes symbols of the elements that an op takes as sizes, where only a run computes them.
//!
//! As little is measured as can be, so that what is fixed stays fixed and equal sizes get one symbol:
//!
//! ```text
//! n = ReduceMax(lengths)                 measured, as ?0
//! shape = Concat([2], n * 4, [-1])       typed again from there, as [2, 4 * ?0, -1]
//! Reshape(x, shape)
//! ```
//!
//! A symbol is never negative. Where the op gives negative numbers a meaning, as `Slice` does, an element is the
//! difference of two symbols. A wrong guess about that costs only time, since a run checks what it measures.

use rulec_codegen::{Reading, Step};
use rulec_dsl::Call;
use rulec_ir::{Core, DType, Dim, Info, Node, TensorType};

use super::blocks::Held;
use super::planner::{Planned, Planner};

/// A longer vector of integers is taken for data.
const MOST_ELEMENTS: usize = 32;

/// How far back the sign of a value is followed.
const SIGN_DEPTH: usize = 12;

impl Planner<'_> {
    /// `reads`, with the elements known of the operands at `positions`. `None` unless those are a few integers.
    /// If the op `has_planned` one to run in its place, this is better only for what is put together from parts.
    pub fn with_sizes_known(
        &mut self,
        node: &Node,
        reads: &[Held],
        positions: &[usize],
        has_planned: bool,
    ) -> Planned<Option<Vec<Held>>> {
        let among_reads = |&position: &usize| node.operands[..position].iter().flatten().count();
        let unknown = positions.iter().map(among_reads).filter(|&at| self.blocks.info(reads[at]).dims().is_none());
        let unknown = Vec::from_iter(unknown);
        let suits = |held: Held| self.few_integers(held).is_some() && (!has_planned || self.is_joined(held));
        if unknown.is_empty() || !unknown.iter().all(|&at| suits(reads[at])) {
            return Ok(None);
        }
        let (signed, mut known) = (self.takes_negatives(node, reads, &unknown), reads.to_vec());
        for at in unknown {
            let Some(held) = self.known(reads[at], signed)? else { return Ok(None) };
            known[at] = held;
        }
        Ok(Some(known))
    }

    fn few_integers(&self, held: Held) -> Option<TensorType> {
        let ty = self.blocks.info(held).ty.as_tensor().filter(|ty| matches!(ty.dtype, DType::I64 | DType::I32))?;
        (ty.size().as_usize()? <= MOST_ELEMENTS).then(|| ty.clone())
    }

    /// Whether the op accepts -2, 2, 2 and so on for each of the reads at `unknown`.
    fn takes_negatives(&self, node: &Node, reads: &[Held], unknown: &[usize]) -> bool {
        let infos = reads.iter().enumerate().map(|(at, &held)| match self.few_integers(held) {
            Some(ty) if unknown.contains(&at) => {
                let elements = [-2i64].into_iter().chain(std::iter::repeat(2)).map(Dim::from);
                Info::of_dims(ty.clone(), elements.take(ty.size().as_usize().unwrap_or(0)).collect())
            }
            _ => self.blocks.info(held).clone(),
        });
        let (operands, captures) = node.split_reads(infos);
        let results = Some(node.results.len()).filter(|&count| count > 0);
        let instance =
            self.library.instantiate(Call { op: node.op, attrs: node.attrs.clone(), operands, captures, results });
        instance.is_ok_and(|instance| !instance.is_blocked())
    }

    /// An equal value whose elements typing knows.
    fn known(&mut self, held: Held, signed: bool) -> Planned<Option<Held>> {
        if self.blocks.info(held).dims().is_some() {
            return Ok(Some(held));
        }
        if let Some(&known) = self.scope.measured.get(&held) {
            return Ok(Some(known));
        }
        let known = match (self.typed_again(held, signed)?, self.few_integers(held)) {
            (Some(known), _) => known,
            (None, None) => return Ok(None),
            (None, Some(ty)) => {
                let values = self.measure(held, signed && !self.is_surely_counted(held, SIGN_DEPTH))?;
                let sizes = self.add_core(Core::Dims { values, shape: ty.fixed_shape().unwrap_or_default() }, &[])?;
                self.cast(sizes, ty.dtype)?
            }
        };
        self.scope.measured.insert(held, known);
        Ok(Some(known))
    }

    /// The node of `held` on operands whose elements are known, if that gives its own.
    fn typed_again(&mut self, held: Held, signed: bool) -> Planned<Option<Held>> {
        let (node, mut operands) = (self.blocks.node(held).clone(), self.blocks.operands(held));
        let signed = match node.op.strip_prefix("core.").unwrap_or_default() {
            "reshape" | "broadcast" | "transpose" | "concat" | "cast" | "select" | "eq" => signed,
            // The elements that are left out may be anything.
            "slice" | "gather" if self.is_joined(operands[0]) => signed,
            "add" | "sub" | "mul" | "div" | "neg" | "min" | "max" => true,
            _ => return Ok(None),
        };
        for operand in &mut operands {
            let Some(known) = self.known(*operand, signed)? else { return Ok(None) };
            *operand = known;
        }
        let again = self.add(node, operands)?[0];
        Ok(self.blocks.info(again).dims().map(|_| again))
    }

    /// Whether it is put together from parts, of which some may be known.
    fn is_joined(&self, held: Held) -> bool {
        match self.blocks.node(held).op.as_str() {
            "core.reshape" | "core.transpose" | "core.slice" | "core.cast" => {
                self.is_joined(self.blocks.operands(held)[0])
            }
            op => op == "core.concat",
        }
    }

    /// Whether the way in which it is computed makes it 0 or more, overflow aside.
    fn is_surely_counted(&self, held: Held, depth: usize) -> bool {
        let (info, operands) = (self.blocks.info(held), self.blocks.operands(held));
        if let Some(elements) = info.tensor().cloned().or_else(|| info.splat()) {
            return elements.to_f64s().is_ok_and(|elements| elements.iter().all(|element| *element >= 0.0));
        }
        if let Some(sizes) = info.dims() {
            return sizes.iter().all(|size| Dim::ZERO.surely_le(size));
        }
        let is_counter = self.scope.around.as_ref().is_some_and(|around| around.counters[0] == held);
        let holds = |&operand: &Held| depth > 0 && self.is_surely_counted(operand, depth - 1);
        match self.blocks.node(held).op.strip_prefix("core.").unwrap_or_default() {
            _ if is_counter || info.ty.dtype() == Some(DType::Bool) => true,
            "abs" | "exp" | "sqrt" | "iota" | "argsort" => true,
            "max" => operands.iter().any(holds),
            "gather" => holds(&operands[0]),
            "add" | "mul" | "div" | "min" | "select" | "reduce" | "scan" | "cast" | "floor" | "ceil" | "round"
            | "reshape" | "broadcast" | "transpose" | "slice" | "concat" => operands.iter().all(holds),
            _ => false,
        }
    }

    fn cast(&mut self, held: Held, to: DType) -> Planned<Held> {
        if self.blocks.info(held).ty.dtype() == Some(to) { Ok(held) } else { self.add_core(Core::Cast { to }, &[held]) }
    }

    /// The elements of a few integers, as new symbols unless they are known.
    pub fn measure(&mut self, held: Held, signed: bool) -> Planned<Vec<Dim>> {
        if let Some(sizes) = self.blocks.info(held).dims() {
            return Ok(sizes);
        }
        let count = self.few_integers(held).and_then(|ty| ty.size().as_usize()).unwrap_or(0);
        let held = self.cast(held, DType::I64)?;
        if held.block == self.scope.block && !self.blocks.node(held).is_input() {
            let facts = self.end_block();
            self.scope.block = self.blocks.open(facts);
        }
        let reading = |_| Reading { above: self.new_symbol(), below: signed.then(|| self.new_symbol()) };
        let readings = Vec::from_iter((0..count).map(reading));
        let sizes = readings.iter().map(Reading::value).collect();
        let (from, node) = (self.blocks.register_of(held), self.name());
        self.scope.steps.push(Step::Measure { from, readings, node });
        Ok(sizes)
    }
}
