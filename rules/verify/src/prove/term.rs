//! Scalar terms, each stored once, so that equal terms have equal ids.

use indexmap::IndexSet;
use rulec_ir::{Binary, Compare, DType, OpError, Tensor, Unary, refuse};
use rustc_hash::{FxBuildHasher, FxHashMap};

pub type Id = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Variable(usize),
    /// The bytes of the value, little-endian.
    Constant(u64),
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    Select,
    Cast,
    /// The sum of the products of each two float arguments in turn. How the evaluator rounds it is not modelled.
    Products,
    /// The position of the argument that sorts to this place.
    Sorted {
        place: usize,
        descending: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub dtype: DType,
    pub op: Op,
    pub arguments: Vec<Id>,
}

/// Arguments come before their users. The constructors simplify only in ways that keep every bit, NaNs aside.
#[derive(Default)]
pub struct Terms(IndexSet<Term, FxBuildHasher>);

pub fn scalar(dtype: DType, bits: u64) -> Result<Tensor, OpError> {
    let bytes = u128::from(bits).to_le_bytes()[..dtype.size()].to_vec();
    Tensor::from_bytes(dtype, vec![], bytes.into())
}

pub fn bits(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// The widths of the exponent and the significand, for the floats that follow IEEE 754.
pub fn ieee(dtype: DType) -> Option<(usize, usize)> {
    match dtype {
        DType::F16 => Some((5, 11)),
        DType::BF16 => Some((8, 8)),
        DType::F32 => Some((8, 24)),
        DType::F64 => Some((11, 53)),
        _ => None,
    }
}

/// Whether both are IEEE floats, and every value of `narrow` is one of `wide`.
pub fn holds(wide: DType, narrow: DType) -> bool {
    ieee(wide).zip(ieee(narrow)).is_some_and(|(wide, narrow)| wide.0 >= narrow.0 && wide.1 >= narrow.1)
}

fn keeps_values(from: DType, to: DType) -> bool {
    let ranges = from.int_range().zip(to.int_range()).filter(|_| from.is_int() && to.is_int());
    let is_number = to.is_int() && to.bits() >= 8 || ieee(to).is_some();
    from == DType::Bool && is_number
        || holds(to, from)
        || ranges.is_some_and(|(from, to)| to.0 <= from.0 && from.1 <= to.1)
}

impl Term {
    /// The value of a constant. An integer's is rounded.
    pub fn number(&self) -> Option<f64> {
        let Op::Constant(bits) = self.op else { return None };
        scalar(self.dtype, bits).ok()?.to_f64s().ok()?.pop()
    }
}

impl std::ops::Index<Id> for Terms {
    type Output = Term;

    fn index(&self, id: Id) -> &Term {
        &self.0[id]
    }
}

impl Terms {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, dtype: DType, op: Op, arguments: Vec<Id>) -> Id {
        self.0.insert_full(Term { dtype, op, arguments }).0
    }

    pub fn constants(&mut self, tensor: &Tensor) -> Result<Vec<Id>, OpError> {
        let dtype = tensor.dtype();
        if dtype == DType::String || dtype.is_complex() {
            refuse!(OpError::Unsupported, "the prover has no {dtype} constants");
        }
        Ok(tensor.bytes().chunks(dtype.size()).map(|one| self.add(dtype, Op::Constant(bits(one)), vec![])).collect())
    }

    pub fn number(&mut self, dtype: DType, value: f64) -> Result<Id, OpError> {
        Ok(self.constants(&Tensor::scalar(value).cast(dtype)?)?[0])
    }

    /// The number of the variable that an `i64` is, or was widened from.
    pub fn signed_variable(&self, id: Id) -> Option<usize> {
        match self[id] {
            Term { dtype: DType::I32 | DType::I64, op: Op::Variable(number), .. } => Some(number),
            Term { dtype: DType::I64, op: Op::Cast, ref arguments } => self.signed_variable(arguments[0]),
            _ => None,
        }
    }

    pub fn unary(&mut self, op: Unary, x: Id) -> Id {
        let Term { dtype, op: inner, .. } = self[x];
        match op {
            Unary::Neg | Unary::Not if inner == Op::Unary(op) && (ieee(dtype).is_some() || !dtype.is_float()) => {
                self[x].arguments[0]
            }
            Unary::Floor | Unary::Ceil | Unary::Round if inner == Op::Unary(op) => x,
            _ => self.add(dtype, Op::Unary(op), vec![x]),
        }
    }

    pub fn binary(&mut self, op: Binary, a: Id, b: Id) -> Id {
        let dtype = self[a].dtype;
        if ieee(dtype).is_some() || dtype.is_int() {
            let neutral = match op {
                Binary::Add if dtype.is_float() => Some(-0.0),
                Binary::Add | Binary::Sub => Some(0.0),
                Binary::Mul | Binary::Div | Binary::Pow => Some(1.0),
                Binary::Min => Some(f64::INFINITY),
                Binary::Max => Some(f64::NEG_INFINITY),
                _ => None,
            };
            let is_neutral = |id: Id| neutral.zip(self[id].number()).is_some_and(|(a, b)| a.total_cmp(&b).is_eq());
            if is_neutral(b) {
                return a;
            }
            if is_neutral(a) && !matches!(op, Binary::Sub | Binary::Div | Binary::Pow) {
                return b;
            }
            if op == Binary::Sub {
                let negated = self.unary(Unary::Neg, b);
                return self.binary(Binary::Add, a, negated);
            }
        }
        if let Some(inverse) = (op == Binary::Div).then(|| self.exact_inverse(b)).flatten() {
            return self.binary(Binary::Mul, a, inverse);
        }
        match op {
            Binary::Min | Binary::Max => self.extreme(op, vec![a, b]),
            Binary::Add | Binary::Mul | Binary::And | Binary::Or | Binary::Xor => {
                self.add(dtype, Op::Binary(op), vec![a.min(b), a.max(b)])
            }
            _ => self.add(dtype, Op::Binary(op), vec![a, b]),
        }
    }

    /// The inverse of a power of two, if its dtype has it.
    fn exact_inverse(&mut self, id: Id) -> Option<Id> {
        let (dtype, value) = (self[id].dtype, self[id].number()?);
        ieee(dtype).filter(|_| value.is_normal() && value.to_bits() << 12 == 0)?;
        let inverse = self.number(dtype, 1.0 / value).ok()?;
        (self[inverse].number() == Some(1.0 / value)).then_some(inverse)
    }

    /// `Min` or `Max` of one term or more. Order, grouping and repeats make no difference to either.
    pub fn extreme(&mut self, op: Binary, items: Vec<Id>) -> Id {
        let parts = |id: Id| if self[id].op == Op::Binary(op) { self[id].arguments.clone() } else { vec![id] };
        let mut all: Vec<Id> = items.into_iter().flat_map(parts).collect();
        all.sort_unstable();
        all.dedup();
        if let [only] = all[..] { only } else { self.add(self[all[0]].dtype, Op::Binary(op), all) }
    }

    pub fn compare(&mut self, op: Compare, a: Id, b: Id) -> Id {
        let arguments = if op == Compare::Eq { vec![a.min(b), a.max(b)] } else { vec![a, b] };
        self.add(DType::Bool, Op::Compare(op), arguments)
    }

    pub fn select(&mut self, condition: Id, a: Id, b: Id) -> Id {
        match self[condition].op {
            _ if a == b => a,
            Op::Constant(0) => b,
            Op::Constant(_) => a,
            Op::Unary(Unary::Not) => self.select(self[condition].arguments[0], b, a),
            _ => self.add(self[a].dtype, Op::Select, vec![condition, a, b]),
        }
    }

    pub fn cast(&mut self, x: Id, to: DType) -> Result<Id, OpError> {
        let from = self[x].dtype;
        match (self[x].op, &self[x].arguments[..]) {
            _ if from == to => Ok(x),
            _ if from == DType::String => {
                refuse!(OpError::Unsupported, "the prover cannot tell which strings are numbers")
            }
            (Op::Constant(bits), _) => Ok(self.constants(&scalar(from, bits)?.cast(to)?)?[0]),
            // A cast goes by the value alone, so one before it that keeps every value makes no difference.
            (Op::Cast, &[inner]) if keeps_values(self[inner].dtype, from) && (ieee(to).is_some() || !to.is_float()) => {
                self.cast(inner, to)
            }
            _ => Ok(self.add(to, Op::Cast, vec![x])),
        }
    }
}

/// Some terms and all that they depend on, with the variables numbered in order of appearance.
/// Elements that differ only in which inputs they read have equal excerpts.
#[derive(Default)]
pub struct Excerpt {
    pub terms: Vec<Term>,
    /// The number that each variable had before.
    pub variables: Vec<usize>,
    copies: FxHashMap<Id, Id>,
}

impl Excerpt {
    pub fn copy(&mut self, terms: &Terms, root: Id) -> Id {
        self.copy_down_to(terms, root, 0)
    }

    /// Each computed term with an id below `floor` becomes a variable, here and in later copies.
    pub fn copy_down_to(&mut self, terms: &Terms, root: Id, floor: Id) -> Id {
        let mut pending = vec![root];
        while let Some(&id) = pending.last() {
            let (before, is_cut) = (pending.len(), id < floor && !terms[id].arguments.is_empty());
            let is_open = !is_cut && !self.copies.contains_key(&id);
            pending.extend(terms[id].arguments.iter().rev().filter(|id| is_open && !self.copies.contains_key(id)));
            if pending.len() > before {
                continue;
            }
            pending.pop();
            if self.copies.contains_key(&id) {
                continue;
            }
            let mut term = if is_cut {
                Term { dtype: terms[id].dtype, op: Op::Variable(id), arguments: vec![] }
            } else {
                terms[id].clone()
            };
            term.arguments.iter_mut().for_each(|argument| *argument = self.copies[argument]);
            if let Op::Variable(number) = &mut term.op {
                self.variables.push(*number);
                *number = self.variables.len() - 1;
            }
            self.copies.insert(id, self.terms.len());
            self.terms.push(term);
        }
        self.copies[&root]
    }
}
