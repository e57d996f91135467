//! Terms for everything that a proof talks of: sizes, shapes, conditions, indices and elements. Each is stored once.
//!
//! A list of unknown length is a term too. `[p.., 3]` is `List[Spread[p], Int(3)]`, and its length is `len(p) + 1`.
//!
//! This, `laws.rs`, `lists.rs` and `facts.rs` are one recursion: a term is simplified by what is known, and what is
//! known is kept as simplified terms.

use indexmap::IndexSet;
use rulec_dsl::ItemKey;
use rulec_ir::{DType, Name};
use rustc_hash::{FxBuildHasher, FxHashMap};

pub type Id = usize;

/// Why a path through a rule ends early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// The rule cannot fire along it, so there is nothing to prove.
    Dead,
    /// It has met something that the prover has no model of.
    Stuck,
}

pub type Step<T = ()> = Result<T, Halt>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sort {
    Int,
    /// An integer that is not negative.
    Natural,
    /// A float that 32 bits hold.
    Float,
    Ints,
    Naturals,
    /// A dtype, a string, a boolean or an op: equal only to itself.
    Word,
    /// Neither `none` nor a tensor.
    Other,
    /// Anything at all.
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Head {
    // Values of the language.
    None,
    Bool(bool),
    Int(i64),
    Float(u64),
    Str(Name),
    DType(DType),
    Op(Name),
    Fn(ItemKey),
    Builtin(&'static str),
    Tensor(usize),
    /// A list has its length as an argument. One that is `own` may differ between the members of a run.
    Unknown {
        number: usize,
        sort: Sort,
        own: bool,
    },
    /// `[Named..]`: what `..rest` holds.
    Settings,
    Named(Name),
    /// `[value]`: a setting of `..rest` that is either that or left out.
    Maybe,

    // Integers.
    /// `[constant, atom, factor, atom, factor..]`.
    Linear,
    Len,
    /// `[list, position]`. A negative position counts from the end.
    At,
    Product,
    /// The size that two sizes broadcast to.
    Stretched,
    /// `[axis, rank]`: counted from the start.
    Wrapped,
    /// `[a, b]`, where `b` is positive.
    Modulo,
    Least,
    /// `[a]`: `a` less 1, unless it is 0.
    Fewer,
    Bits,
    /// How many members a run has. It is at least 1.
    Count(usize),

    // Lists.
    List,
    /// An entry of a `List` that stands for all the items of another list.
    Spread,
    /// `[item]`: a list with an item for each member of a run. The item is that of an arbitrary member.
    Many(usize),
    /// `[from, to]`, where `from <= to`.
    Range,
    /// `[item, count]`.
    Repeat,
    /// `[list, positions]`.
    Pick,
    /// The position in the list of each of 0, 1, 2 and so on.
    Inverse,
    Reverse,
    Sorted,
    /// `[list, position]`.
    Without,
    Take,
    Skip,
    /// `[list, position, item]`.
    Replaced,
    Broadcast,
    /// `[shape, axes]`, with a 1 at each of those.
    Reduced,
    /// `[axes, rank]`.
    AllWrapped,
    /// The shape that an op gives for these arguments.
    ShapeOf(Name),

    // Conditions, and what else a rule may ask.
    Equal,
    Not,
    NotNegative,
    IsNone,
    /// A test of its argument that always gives the same answer, such as `is_float`.
    Is(&'static str),
    /// `[condition, list]`: the list of the condition's values, with each item for `Item`.
    Each,
    Item,
    All,
    /// `[list, item]`.
    Position,
    Splat,

    // Indices and positions. See `index.rs`.
    Index,
    Origin,
    Push,
    Pop,
    Top,
    Get,
    Set,
    SetAll,
    Permuted,
    /// Where a convolution reads its weights, for one term of its sum.
    Tap,
    Moved(Name),
    Within,
    /// The position of the member in view among those of a run.
    Member(usize),
    Bound(usize),
    Level(usize),

    // Offsets. See `offsets.rs`.
    Flat,
    Unflat,
    Digit,
    Quotient,
    Remainder,
    Offset,

    // Elements. See `element.rs`.
    Read,
    Number,
    Apply,
    Typed,
    /// In place of the dtype of a float that is taken for a real number.
    Real,
    Unordered,
    Whole,
    Lambda,
    Fold(Name),
    Pieces,
    Piece,
    Plus,
    Times,
    Reciprocal,
    Sum,
    Monomial,
    Ratio(usize),
}

#[derive(Default)]
pub struct Terms {
    stored: IndexSet<(Head, Vec<Id>), FxBuildHasher>,
    /// Terms that are known to equal others, by which they are replaced.
    pub(super) rewrites: FxHashMap<Id, Id>,
    /// Conditions whose value is known.
    pub(super) facts: Vec<(Id, bool)>,
    pub(super) simplest: FxHashMap<Id, Id>,
    pub unknowns: usize,
    /// Whether a member of a run is being looked at, so that new unknowns are its own.
    pub in_member: bool,
    /// Whether nothing may be learnt, because what is being evaluated may never be evaluated.
    pub frozen: bool,
    /// An integer has overflowed, or the equations have not settled. Nothing can be concluded.
    pub spoilt: bool,
    pub(super) equations: usize,
    /// Pairs of shapes that have as many elements.
    pub reshapes: Vec<[Id; 2]>,
    /// A shape that has an element.
    pub filled: Option<Id>,
}

impl Terms {
    pub(super) fn store(&mut self, head: Head, arguments: Vec<Id>) -> Id {
        self.stored.insert_full((head, arguments)).0
    }

    pub fn head(&self, id: Id) -> Head {
        self.stored[id].0
    }

    pub fn arguments(&self, id: Id) -> &[Id] {
        &self.stored[id].1
    }

    /// The arguments of the simplest form, if that has this head.
    pub fn parts<const N: usize>(&mut self, head: Head, id: Id) -> Option<[Id; N]> {
        let id = self.simplify(id);
        (self.head(id) == head).then(|| self.arguments(id).try_into().ok())?
    }

    /// The head of the simplest form.
    pub fn form(&mut self, id: Id) -> Head {
        let id = self.simplify(id);
        self.head(id)
    }

    /// The term in its simplest form, given what is known now.
    pub fn make(&mut self, head: Head, arguments: &[Id]) -> Id {
        let arguments: Vec<Id> = arguments.iter().map(|&argument| self.simplify(argument)).collect();
        let id = self.by_law(head, &arguments).unwrap_or_else(|| self.store(head, arguments));
        self.rewrites.get(&id).copied().unwrap_or(id)
    }

    pub fn simplify(&mut self, id: Id) -> Id {
        if let Some(&simplest) = self.simplest.get(&id) {
            return simplest;
        }
        let (head, arguments) = self.stored[id].clone();
        // Should this come back to the same term, that is left as it is.
        self.simplest.insert(id, id);
        let simplest = self.make(head, &arguments);
        self.simplest.insert(id, simplest);
        simplest
    }

    pub fn same(&mut self, a: Id, b: Id) -> bool {
        self.simplify(a) == self.simplify(b)
    }

    pub fn atom(&mut self, head: Head) -> Id {
        self.make(head, &[])
    }

    pub fn int(&mut self, value: i64) -> Id {
        self.store(Head::Int(value), vec![])
    }

    pub fn as_int(&mut self, id: Id) -> Option<i64> {
        if let Head::Int(value) = self.form(id) { Some(value) } else { None }
    }

    pub fn float(&mut self, value: f64) -> Id {
        self.store(Head::Float(value.to_bits()), vec![])
    }

    /// The value of a number that an `f64` holds exactly.
    pub fn as_number(&mut self, id: Id) -> Option<f64> {
        match self.form(id) {
            Head::Int(value) if value.unsigned_abs() < 1 << f64::MANTISSA_DIGITS => Some(value as f64),
            Head::Float(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    pub fn fresh(&mut self, sort: Sort) -> Id {
        let length = matches!(sort, Sort::Ints | Sort::Naturals).then(|| self.fresh(Sort::Natural));
        self.fresh_with(sort, length)
    }

    pub fn fresh_with(&mut self, sort: Sort, length: Option<Id>) -> Id {
        self.unknowns += 1;
        let head = Head::Unknown { number: self.unknowns, sort, own: self.in_member };
        self.make(head, length.as_slice())
    }

    pub fn mentions(&self, id: Id, test: &impl Fn(Id, Head) -> bool) -> bool {
        test(id, self.head(id)) || self.arguments(id).iter().any(|&argument| self.mentions(argument, test))
    }

    pub fn contains(&self, id: Id, part: Id) -> bool {
        self.mentions(id, &|id, _| id == part)
    }

    /// Whether it may differ between the members of a run.
    pub fn is_own(&self, id: Id) -> bool {
        self.mentions(id, &|_, head| matches!(head, Head::Unknown { own: true, .. } | Head::Tensor(_)))
    }

    /// Whether it holds a list over a run, of which only one item is in view.
    pub fn has_run(&self, id: Id) -> bool {
        self.mentions(id, &|_, head| matches!(head, Head::Many(_)))
    }

    /// `Int` and `Ints` stand for the natural ones too.
    pub fn sort(&self, id: Id) -> Sort {
        use Head::*;
        let first = || self.arguments(id)[0];
        let list_of = |item: Id| if self.sort(item) == Sort::Int { Sort::Ints } else { Sort::Other };
        match self.head(id) {
            Unknown { sort: Sort::Natural, .. } => Sort::Int,
            Unknown { sort: Sort::Naturals, .. } => Sort::Ints,
            Unknown { sort, .. } => sort,
            Int(_) | Linear | Len | Product | Stretched | Wrapped | Modulo | Least | Fewer | Bits | Count(_) | Item => {
                Sort::Int
            }
            At if self.sort(first()) == Sort::Ints => Sort::Int,
            List if self.arguments(id).iter().all(|&entry| self.sort(entry) == Sort::Int) => Sort::Ints,
            Spread if self.sort(first()) == Sort::Ints => Sort::Int,
            Many(_) | Repeat => list_of(first()),
            Range | Inverse | Broadcast | Reduced | AllWrapped | ShapeOf(_) | Replaced => Sort::Ints,
            Pick | Reverse | Sorted | Without | Take | Skip => self.sort(first()),
            Float(_) => Sort::Float,
            Bool(_) | Str(_) | DType(_) | Op(_) | Equal | Not | NotNegative | IsNone | Is(_) | All => Sort::Word,
            None | Tensor(_) | At | Position | Splat | Maybe => Sort::Any,
            _ => Sort::Other,
        }
    }
}
