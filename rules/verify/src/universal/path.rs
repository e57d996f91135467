//! One path through a rule: the choices made so far, and the tensors of both sides.
//!
//! Whatever cannot be decided is a choice, such as an alternative of a pattern or an `if` on a rank. The prover runs
//! the rule again for each series of choices, so the paths cover every graph on which it can fire.

use rulec_dsl::{ItemKey, Library, Rule, Var};
use rulec_ir::Name;
use rustc_hash::FxHashMap;

use super::term::{Halt, Head, Id, Sort, Step, Terms};

/// How much of a rule is looked into. Each is sound, and the coarser ones have fewer paths.
#[derive(Clone, Copy)]
pub struct Depth {
    /// How many levels of `name @ pattern` inside a pattern are followed. A deeper one is taken for any tensor.
    pub named_patterns: usize,
    pub bodies: Bodies,
    /// Whether the standard functions that only combine tensors are run, or taken for any function.
    pub functions: bool,
}

/// Which standard ops with no model are replaced by their bodies. The others are taken for any function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bodies {
    None,
    /// Those that the rule calls, and not those in their bodies.
    Outermost,
    All,
}

#[derive(Clone)]
pub struct Tensor {
    pub dtype: Id,
    pub shape: Id,
    pub source: Source,
}

/// How a tensor's elements come about. Operands are terms with the head `Tensor`.
#[derive(Clone)]
pub enum Source {
    /// They may be anything.
    Leaf,
    /// All are this number.
    Filled(Id),
    /// `op` is an `Op`, or an unknown for any elementwise op. `operands` is a list.
    Pointwise {
        op: Id,
        settings: Id,
        operands: Id,
    },
    Broadcast(Id),
    Reshape(Id),
    Transpose {
        x: Id,
        order: Id,
    },
    /// Elements of `x`, at places that follow from its shape, the settings and the other operands.
    /// If it has `steps` and they are all positive, it changes nothing unless it changes the shape.
    Selection {
        op: Name,
        x: Id,
        settings: Id,
        others: Vec<Id>,
        steps: Option<Id>,
    },
    Concat {
        parts: Id,
        axis: Id,
        is_of_one_rank: bool,
    },
    /// `which` is a position among `sizes`, or the `Member` of a run.
    Part {
        x: Id,
        axis: Id,
        sizes: Id,
        which: Id,
    },
    Product {
        a: Id,
        b: Id,
        vectors: [bool; 2],
        depth: Id,
    },
    Convolution {
        x: Id,
        w: Id,
        bias: Option<Id>,
        groups: Id,
        settings: Id,
    },
    /// `Gather` along the axis that has `later` others after it, with positions that have `rank` axes.
    Gather {
        x: Id,
        positions: Id,
        rank: usize,
        later: usize,
    },
    /// The axes are kept, with size 1.
    Reduce {
        op: Name,
        x: Id,
        axes: Id,
    },
    /// Each line along the axis is a function of the same line of `x`.
    Lines {
        op: Name,
        x: Id,
        axis: Id,
    },
    /// Some function of the operands.
    Opaque {
        op: Name,
        settings: Id,
        operands: Id,
    },
}

pub struct Path<'a> {
    pub library: &'a Library,
    pub rule: &'a Rule,
    pub depth: Depth,
    pub terms: Terms,
    tensors: Vec<Tensor>,
    /// The option to take at each choice, and how many there were. Beyond its end, the first is taken.
    pub choices: Vec<(usize, usize)>,
    chosen: usize,
    pub steps_left: usize,
    /// What the names of the patterns stand for.
    pub bindings: FxHashMap<Var, Id>,
    /// The names that differ between the members of the run that is being matched.
    pub own_names: &'a [Var],
    /// Whether part of a pattern was passed over, so that a name with no binding may have any value.
    pub has_skipped: bool,
    /// The item and the names of the expression that is being evaluated, and how many calls deep it is.
    pub item: ItemKey,
    pub names: Vec<(Name, Id)>,
    pub calls: usize,
    /// Whether that is within the body of a standard op, whose meaning is what it does at fixed sizes.
    pub in_standard_op: bool,
    /// Whether `Item` stands for the items of some list.
    pub is_mapping: bool,
    /// What each op or function has given for a list of arguments, if it always gives the same.
    pub results: Vec<(ItemKey, Id, Id)>,
    /// What a setting that may be left out comes to, with each default.
    pub defaulted: Vec<([Id; 2], Id)>,
    /// Pairs of a positive number and a multiple of it.
    pub divisors: Vec<(Id, Id)>,
    /// What standard ops have computed in a wider float, and then cast back to the dtype of their first operand.
    pub narrowed_results: Vec<Id>,
    /// That of the results whose elements are being compared.
    pub compared_dtype: Option<Id>,
    pub runs: usize,
    /// Whether a choice was made that other members of a run might make otherwise. Until then, all that is known of
    /// the member in view is true of them all.
    pub members_differ: bool,
    pub has_split: bool,
    /// The elements of each tensor that an op takes by value, as a list or as one value.
    pub contents: FxHashMap<(Id, Sort), Id>,
    /// Lists of sizes, each of which divides an axis into parts.
    pub partitions: Vec<Vec<Id>>,
    /// Which ops always give the same results. It lasts from one path to the next.
    pub repeatable: FxHashMap<ItemKey, bool>,
}

impl<'a> Path<'a> {
    pub fn new(library: &'a Library, rule: &'a Rule, depth: Depth, choices: Vec<(usize, usize)>, steps: usize) -> Self {
        Path {
            library,
            rule,
            depth,
            terms: Terms::default(),
            tensors: vec![],
            choices,
            chosen: 0,
            steps_left: steps,
            bindings: FxHashMap::default(),
            own_names: &[],
            has_skipped: false,
            item: rule.key,
            names: vec![],
            calls: 0,
            in_standard_op: false,
            is_mapping: false,
            results: vec![],
            defaulted: vec![],
            divisors: vec![],
            narrowed_results: vec![],
            compared_dtype: None,
            runs: 0,
            members_differ: false,
            has_split: false,
            contents: FxHashMap::default(),
            partitions: vec![],
            repeatable: FxHashMap::default(),
        }
    }

    /// Whether floats are taken for real numbers.
    pub fn is_over_reals(&self) -> bool {
        self.rule.item.numerics == rulec_dsl::ast::Numerics::Rounding
    }

    pub fn spend(&mut self) -> Step {
        self.steps_left = self.steps_left.checked_sub(1).ok_or(Halt::Stuck)?;
        Ok(())
    }

    /// One of `count` options.
    pub fn choose(&mut self, count: usize) -> Step<usize> {
        self.members_differ |= self.terms.in_member && count > 1;
        self.branch(count)
    }

    pub fn flag(&mut self) -> Step<bool> {
        Ok(self.choose(2)? == 1)
    }

    fn branch(&mut self, count: usize) -> Step<usize> {
        match count {
            0 => return Err(Halt::Dead),
            1 => return Ok(0),
            _ if self.terms.frozen => return Err(Halt::Stuck),
            _ => {}
        }
        if self.chosen == self.choices.len() {
            self.choices.push((0, count));
        }
        self.chosen += 1;
        Ok(self.choices[self.chosen - 1].0)
    }

    /// The value of a condition, which is a choice unless it is known.
    pub fn ask(&mut self, condition: Id) -> Step<bool> {
        if let Some(known) = self.terms.decided(condition) {
            return Ok(known);
        }
        let condition = self.terms.simplify(condition);
        let value = self.branch(2)? == 0;
        self.members_differ |= self.runs > 0 && self.terms.is_own(condition);
        self.terms.assume(condition, value)?;
        Ok(value)
    }

    pub fn is_none(&mut self, value: Id) -> Step<bool> {
        let value = self.terms.simplify(value);
        // The inverse of a list that is no permutation has `none` among its items.
        let is_inverse =
            self.terms.head(value) == Head::At && self.terms.mentions(value, &|_, head| head == Head::Inverse);
        let may_be = self.terms.sort(value) == Sort::Any || is_inverse && !self.is_found(value);
        match self.terms.head(value) {
            Head::None => Ok(true),
            Head::Tensor(_) => Ok(false),
            Head::Maybe => {
                let is_none = self.flag()?;
                let known = if is_none { self.terms.atom(Head::None) } else { self.terms.arguments(value)[0] };
                self.terms.replace(value, known).map(|()| is_none)
            }
            _ if may_be => {
                let question = self.terms.make(Head::IsNone, &[value]);
                self.ask(question)
            }
            _ => Ok(false),
        }
    }

    /// Whether it is the position of an axis in a permutation that has that axis.
    fn is_found(&mut self, position: Id) -> bool {
        let Some([inverse, axis]) = self.terms.parts(Head::At, position) else { return false };
        let Some([order]) = self.terms.parts(Head::Inverse, inverse) else { return false };
        let rank = self.terms.len(order);
        let room = self.terms.subtract(rank, axis);
        let is_inside = self.terms.at_least(room, 1);
        self.terms.is_permutation(order) && self.terms.is_natural(axis) && self.terms.holds(is_inside)
    }

    /// Whether a call with these arguments is one call, and not one for each member of a run.
    pub fn may_remember(&self, arguments: Id) -> bool {
        !self.terms.in_member && !self.terms.has_run(arguments)
    }

    pub fn recalled(&mut self, key: ItemKey, arguments: Id) -> Option<Id> {
        let mut earlier = self.results.iter().filter(|(own, ..)| *own == key);
        earlier.find(|(_, own, _)| self.terms.same(*own, arguments)).map(|(.., result)| *result)
    }

    pub fn anything(&mut self) -> Id {
        self.terms.fresh(Sort::Any)
    }

    pub fn add(&mut self, dtype: Id, shape: Id, source: Source) -> Id {
        self.tensors.push(Tensor { dtype, shape, source });
        // A tensor is a new value, as an unknown is.
        self.terms.unknowns += 1;
        self.terms.atom(Head::Tensor(self.tensors.len() - 1))
    }

    /// A number, in whatever dtype its use calls for.
    pub fn scalar(&mut self, value: Id) -> Id {
        let (dtype, shape) = (self.terms.fresh(Sort::Word), self.terms.list(&[]));
        self.add(dtype, shape, Source::Filled(value))
    }

    /// A tensor of any dtype and shape.
    pub fn any_tensor(&mut self, source: Source) -> Id {
        let (dtype, shape) = (self.terms.fresh(Sort::Word), self.terms.fresh(Sort::Naturals));
        self.add(dtype, shape, source)
    }

    pub fn tensor(&self, value: Id) -> Step<Tensor> {
        if let Head::Tensor(at) = self.terms.head(value) { Ok(self.tensors[at].clone()) } else { Err(Halt::Stuck) }
    }

    pub fn is_tensor(&self, value: Id) -> bool {
        matches!(self.terms.head(value), Head::Tensor(_))
    }

    pub fn rank(&mut self, tensor: Id) -> Step<Id> {
        let shape = self.tensor(tensor)?.shape;
        Ok(self.terms.len(shape))
    }

    /// The run of an entry of a list, and the item of its member in view.
    pub fn member(&mut self, entry: Id) -> Option<(usize, Id)> {
        let [list] = self.terms.parts(Head::Spread, entry)?;
        let Head::Many(run) = self.terms.head(list) else { return None };
        Some((run, self.terms.arguments(list)[0]))
    }

    /// The entry for a run whose member in view has `item`.
    pub fn many(&mut self, run: usize, item: Id) -> Id {
        let list = self.terms.make(Head::Many(run), &[item]);
        self.terms.spread(list)
    }

    /// Maps an entry that is an item, or that stands for the members of a run.
    pub fn map_entry(&mut self, entry: Id, map: impl FnOnce(&mut Self, Id) -> Step<Id>) -> Step<Id> {
        if self.terms.is_item(entry) {
            return map(self, entry);
        }
        let (run, item) = self.member(entry).ok_or(Halt::Stuck)?;
        let item = self.for_member(|this| map(this, item))?;
        Ok(self.many(run, item))
    }

    pub fn for_member<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.terms.in_member, true);
        let done = work(self);
        self.terms.in_member = outer;
        done
    }

    /// The tensor of an entry: its item, or that of the member in view.
    pub fn tensor_in(&mut self, entry: Id) -> Step<Tensor> {
        let item = self.member(entry).map_or(entry, |(_, item)| item);
        self.tensor(item)
    }
}
