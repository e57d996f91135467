//! Builds a graph in the form of a rule's patterns, as a function of a series of choices.
//!
//! It goes down a pattern with a `Want`, which says what would do there, and comes back up with values. One draft of
//! `Transpose(Transpose(x, perm = p), perm = q)`:
//!
//! ```text
//! x                  chooses a dtype, a rank and each size     an input of f32[2, 3]
//! inner Transpose    chooses p among the axes of x, [1, 0]     f32[3, 2]
//! outer Transpose    chooses q in the same way, [0, 1]         f32[3, 2], which is the output
//! ```
//!
//! A sample draws each choice by weight, and a full walk takes every option in turn. Either only proposes: typing and
//! the real matcher decide what is an instance.

mod aim;
mod call;
mod conditions;
mod family;
mod fit;
mod hint;
mod leaf;
mod names;
mod node;
mod open;
mod region;
mod settings;
mod sizes;
mod want;
mod windows;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::hash::Hash;
use std::rc::Rc;

use rulec_dsl::ast::Expr;
use rulec_dsl::pattern::{Each, Number, Operand, Ops, Pattern, Root, TypePattern};
use rulec_dsl::{Builder, ItemKey, Library, Rule, Var};
use rulec_ir::{Attr, Attrs, DType, Graph, Name, Node, Tensor, Value};
use rustc_hash::FxHashMap;

use crate::choices::{Choice, Choices, Source, hash};
use crate::flow::Uses;
use crate::general::Ignored;
use crate::prove::Marker;
use crate::values::Values;
use crate::vocabulary::Vocabulary;
pub use aim::Aim;
use family::Declared;
pub use leaf::ORDINARY;
use want::Want;

/// The greatest rank, size and count in a full walk, unless it is told otherwise.
pub const BOUND: usize = 3;

/// How far a full walk goes, or where samples are aimed.
#[derive(Clone, Copy)]
pub struct Walk {
    pub rank: usize,
    /// The least and the greatest.
    pub sizes: (usize, usize),
    /// The dtype that every operand takes, if it can. `None` for all of them.
    pub dtype: Option<DType>,
    /// The most siblings, and the most operands that the runs have between them.
    pub run: usize,
    /// The most parts, or repeats.
    pub parts: usize,
    /// Whether it is to stop at anything in the patterns that could tell one shape from another.
    pub pointwise: bool,
    /// Whether it keeps to fewer settings, for a rule that has too many instances otherwise.
    pub is_narrow: bool,
    /// The one op that `for F is TRAIT` takes, if not all of them.
    pub op: Option<Name>,
    pub aim: Aim,
}

impl Walk {
    pub const FULL: Walk = Walk {
        rank: BOUND,
        sizes: (0, BOUND),
        dtype: None,
        run: BOUND,
        parts: BOUND,
        pointwise: false,
        is_narrow: false,
        op: None,
        aim: Aim::Plain,
    };

    fn each_size(self) -> std::ops::RangeInclusive<usize> {
        self.sizes.0..=self.sizes.1
    }
}

/// An op, its setting, and the rule's name for that.
type FloatSetting = (ItemKey, Name, Option<Var>);

/// What does not change from one instance of a rule to the next.
pub struct Problem<'a> {
    pub library: &'a Library,
    pub rule: &'a Rule,
    pub vocabulary: Vocabulary,
    /// The pattern that a name is given somewhere, to follow where the name is first met.
    definitions: FxHashMap<Var, &'a Pattern>,
    /// What a full walk tests as soon as it has the names.
    conditions: Vec<(&'a Expr, Vec<Var>)>,
    /// The constants that a condition allows only one value, and that value.
    fills: Vec<(Var, &'a Expr)>,
    /// What is done with each, if it can be left open.
    uses: RefCell<FxHashMap<FloatSetting, Option<Uses>>>,
    /// The names whose elements the rule reads, and which a full walk therefore spells out.
    read: Vec<Var>,
    /// Whether a full walk must end at a constant, because the rule can tell that its elements are left open.
    sees_open_constants: bool,
    declared: RefCell<FxHashMap<ItemKey, Rc<Declared>>>,
}

/// A left side.
#[derive(Clone)]
pub struct Draft {
    pub graph: Graph,
    /// The `~` constants, each with one unit of its last digit.
    pub approximate: Vec<(Tensor, f64)>,
    pub markers: Vec<Marker>,
    /// A bit for each size of the inputs, by its remainder, that the matcher is to see as a symbol.
    pub symbols: u8,
    /// How many users each value has outside the graph.
    pub other_users: usize,
}

/// What a full walk has kept to, in the words of its verdict.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub text: String,
    pub kind: LimitKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitKind {
    /// It leaves out nothing that a valid model can have, or nothing that makes a difference.
    Scope,
    Runs,
    /// A setting is left at its default.
    Default,
    Other,
}

pub struct Attempt {
    /// Or how many patterns were built before one failed.
    pub draft: Result<Draft, usize>,
    pub made: Vec<Choice>,
    /// In a full walk, the limits that it kept to. `None` if it met a choice that cannot be walked in full.
    pub limits: Option<BTreeSet<Limit>>,
    /// How many elements its constants have.
    pub elements: usize,
    /// Whether it failed for a tensor with more elements than are generated.
    pub is_too_large: bool,
}

/// What the tensors of one sample tend to have in common, so that they fit each other.
#[derive(Clone, Copy)]
struct Theme {
    dtype: DType,
    rank: usize,
    sizes: [usize; 2],
    uniform: bool,
    /// Whether about one free axis in six is empty.
    hollow: bool,
    symbols: u8,
    /// Whether the operands are sizes of other tensors.
    of_sizes: bool,
}

/// What a name of the patterns stands for so far.
#[derive(Clone)]
enum Bound {
    /// A tensor that is being built.
    Pending,
    Tensor(Value),
    Attr(Attr),
    Attrs(Attrs),
    Op(Name),
    List(Vec<Option<Bound>>),
}

struct Generator<'a> {
    problem: &'a Problem<'a>,
    choices: Choices<'a>,
    builder: Builder<'a>,
    theme: Theme,
    walk: Walk,
    /// How many operands the runs have so far.
    run_items: usize,
    /// The conditions that have been tested.
    met: Vec<usize>,
    /// Ops, and settings of theirs that must make no difference.
    idle: Vec<(Name, Name)>,
    markers: Vec<Marker>,
    names: FxHashMap<Var, Bound>,
    approximate: Vec<(Tensor, f64)>,
    limits: Option<BTreeSet<Limit>>,
    /// The position among siblings.
    row: usize,
    progress: usize,
    is_too_large: bool,
    /// The sizes that the aim is after.
    aimed_sizes: Vec<(usize, u32)>,
}

impl<'a> Problem<'a> {
    pub fn new(library: &'a Library, rule: &'a Rule) -> Problem<'a> {
        let mut definitions = FxHashMap::default();
        for root in &rule.roots {
            if let Root::One(pattern) = root {
                collect_definitions(pattern, &mut definitions);
            }
        }
        let (vocabulary, uses, declared) = (Vocabulary::of(library, rule.key), RefCell::default(), RefCell::default());
        Problem {
            library,
            rule,
            vocabulary,
            definitions,
            conditions: vec![],
            fills: vec![],
            read: vec![],
            sees_open_constants: false,
            uses,
            declared,
        }
    }

    /// `general` is `written` without its tests of the `ignored` words.
    pub fn for_walks(library: &'a Library, written: &'a Rule, general: &'a Rule, ignored: Ignored) -> Problem<'a> {
        let (conditions, fills) =
            (conditions::early_conditions(general), conditions::fills(library, written, ignored.words()));
        let problem = Problem::new(library, general);
        let sees_open_constants = ignored == Ignored::Weights && problem.vocabulary.has_any(&["known"]);
        Problem { conditions, fills, read: ignored.spelled_out(written), sees_open_constants, ..problem }
    }

    pub fn is_exact(&self) -> bool {
        self.rule.item.numerics == rulec_dsl::ast::Numerics::Exact
    }

    pub fn is_lossy(&self) -> bool {
        self.rule.item.numerics == rulec_dsl::ast::Numerics::Lossy
    }

    /// Whether a pattern has an op with any number of results.
    pub fn has_parts(&self) -> bool {
        self.patterns().any(|pattern| {
            let is_variadic = |&op: &Name| self.library.op(op).is_some_and(|(_, op)| op.has_variadic_results());
            matches!(pattern, Pattern::Op(op) if !matches!(&op.ops, Ops::Listed(ops) if !ops.iter().any(is_variadic)))
        })
    }

    /// Whether a pattern has a `..`.
    pub fn has_open_settings(&self) -> bool {
        self.patterns().any(|pattern| matches!(pattern, Pattern::Op(op) if op.rest.is_some()))
    }

    /// Each `~c` of the patterns, with one unit of its last digit.
    pub fn near_numbers(&self) -> Vec<(f64, f64)> {
        let near = |pattern: &Pattern| match pattern {
            Pattern::Number(Number::Near { value, unit }, _) => Some((*value, *unit)),
            _ => None,
        };
        self.patterns().filter_map(near).collect()
    }

    /// The ops that a `for F is TRAIT` may stand for.
    pub fn open_ops(&self) -> Option<&'a [Name]> {
        self.patterns().find_map(|pattern| match pattern {
            Pattern::Op(op) if let Ops::WithTrait(name) = op.ops => Some(self.library.ops_with(name)),
            _ => None,
        })
    }

    /// The ops that the patterns name.
    pub fn listed_ops(&self) -> Vec<Name> {
        let listed = |pattern: &'a Pattern| match pattern {
            Pattern::Op(op) if let Ops::Listed(ops) = &op.ops => &ops[..],
            _ => &[],
        };
        self.patterns().flat_map(listed).copied().collect()
    }

    /// The patterns of the rule, at any depth.
    fn patterns(&self) -> impl Iterator<Item = &'a Pattern> {
        let mut pending: Vec<&Pattern> = self.rule.roots.iter().map(Root::pattern).collect();
        std::iter::from_fn(move || pending.pop().inspect(|pattern| pending.extend(pattern.parts())))
    }

    pub fn values(&self) -> Values<'_> {
        Values { vocabulary: &self.vocabulary, exact: self.is_exact() }
    }

    pub fn attempt(&self, source: Source, walk: Walk) -> Attempt {
        let mut generator = Generator {
            problem: self,
            choices: Choices::new(source),
            builder: Builder::new(self.library, Graph::default()),
            theme: Theme {
                dtype: DType::F32,
                rank: 1,
                sizes: [2, 3],
                uniform: false,
                hollow: false,
                symbols: 0,
                of_sizes: false,
            },
            walk,
            run_items: 0,
            met: vec![],
            idle: vec![],
            markers: vec![],
            names: FxHashMap::default(),
            approximate: vec![],
            limits: Some(BTreeSet::new()),
            row: 0,
            progress: 0,
            is_too_large: false,
            aimed_sizes: walk.aim.sizes(&self.vocabulary),
        };
        let other_users = generator.roots();
        let Generator { builder, approximate, markers, theme, choices, limits, progress, is_too_large, .. } = generator;
        let elements = builder.graph.nodes.iter().filter_map(Node::as_constant).map(Tensor::len).sum();
        let draft =
            |other_users| Draft { graph: builder.graph, approximate, markers, symbols: theme.symbols, other_users };
        Attempt { draft: other_users.map(draft).ok_or(progress), made: choices.made, limits, elements, is_too_large }
    }
}

pub fn has_runs(rule: &Rule) -> bool {
    rule.roots.iter().any(|root| matches!(root, Root::Siblings(_)) || has_run(root.pattern()))
}

fn has_run(pattern: &Pattern) -> bool {
    matches!(pattern, Pattern::Op(op) if op.runs().next().is_some()) || pattern.parts().any(has_run)
}

/// Alternatives and runs are left out, since what they say of a name need not hold.
fn collect_definitions<'a>(pattern: &'a Pattern, found: &mut FxHashMap<Var, &'a Pattern>) {
    match pattern {
        Pattern::Bind(var, inner) => {
            if matches!(**inner, Pattern::Op(_) | Pattern::Terms(..) | Pattern::Alternatives(_))
                && !inner.mentions(*var)
            {
                found.entry(*var).or_insert(inner);
            }
            collect_definitions(inner, found);
        }
        Pattern::Typed(inner, _) => collect_definitions(inner, found),
        Pattern::Terms(_, terms, _) => terms.iter().for_each(|term| collect_definitions(term, found)),
        Pattern::Op(op) => {
            for operand in &op.operands {
                if let Operand::One(inner) = operand {
                    collect_definitions(inner, found);
                }
            }
        }
        _ => {}
    }
}

impl<'a> Generator<'a> {
    /// Builds the outputs, and gives the number of other users.
    fn roots(&mut self) -> Option<usize> {
        if !self.choices.exhausts() {
            self.choose_theme()?;
        }
        for (position, root) in self.problem.rule.roots.iter().enumerate() {
            let values = match root {
                Root::One(pattern) => {
                    let filled =
                        self.choices.exhausts() && self.problem.rule.roots.len() == 1 && !pattern.is_all_results();
                    vec![self.at(position, |this| this.pattern(pattern, &Want { filled, ..Want::any() }))?]
                }
                Root::Siblings(each) => self.siblings(position, each)?,
            };
            values.into_iter().for_each(|value| self.builder.graph.add_output("", value));
        }
        if self.choices.exhausts() || !self.problem.vocabulary.has_any(&["users"]) {
            return Some(0);
        }
        self.choices.weighted("users", [(0, 8), (1, 1), (2, 1)])
    }

    /// Runs `build` with choices of its own.
    fn at<T>(&mut self, step: impl Hash, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.choices.place;
        self.choices.place = hash((outer, step));
        let built = build(self);
        self.choices.place = outer;
        built
    }

    fn limit(&mut self, text: impl FnOnce() -> String) {
        self.note_limit(LimitKind::Other, text);
    }

    fn scope(&mut self, text: impl FnOnce() -> String) {
        self.note_limit(LimitKind::Scope, text);
    }

    /// One of the counts from `least` on, if the aim has its own.
    fn aimed_count(&mut self, label: &str, least: usize) -> Option<usize> {
        let counts = self.walk.aim.counts(&self.problem.vocabulary)?;
        self.choices.weighted(label, counts.into_iter().filter(|(count, _)| *count >= least))
    }

    fn note_limit(&mut self, kind: LimitKind, text: impl FnOnce() -> String) {
        if let (Some(limits), true) = (&mut self.limits, self.choices.exhausts()) {
            limits.insert(Limit { text: text(), kind });
        }
    }

    /// Comes before a choice whose options are only samples. It ends a full walk.
    fn unbounded(&mut self) -> Option<()> {
        self.limits = None;
        (!self.choices.exhausts()).then_some(())
    }

    fn pattern(&mut self, pattern: &'a Pattern, want: &Want) -> Option<Value> {
        let value = match pattern {
            Pattern::Any => self.leaf(want)?,
            Pattern::Bind(var, inner) => self.named(*var, inner, want)?,
            Pattern::Number(number, _) => self.number(number, want)?,
            Pattern::Elements(elements, _) => self.elements(elements, want)?,
            Pattern::Typed(inner, ty) => self.typed(inner, ty, want)?,
            Pattern::Op(op) => self.node(op, want)?,
            Pattern::Terms(op, terms, _) => self.terms(terms, want).and_then(|values| self.grouped(*op, values))?,
            Pattern::Alternatives(choices) => {
                let (position, choice) = self.choices.any("alternative", choices.iter().enumerate())?;
                self.at(("alternative", position), |this| this.pattern(choice, want))?
            }
        };
        if self.choices.exhausts() && (!want.allows(&self.shape(value)?) || self.is_ruled_out()) {
            return None;
        }
        self.progress += 1;
        Some(value)
    }

    /// The value that `var` has already, or a new one in the form of `inner` or of the name's definition.
    fn named(&mut self, var: Var, inner: &'a Pattern, want: &Want) -> Option<Value> {
        match self.names.get(&var) {
            Some(Bound::Tensor(value)) => return Some(*value),
            Some(Bound::Pending) => return self.unbounded().and(None),
            _ => self.names.insert(var, Bound::Pending),
        };
        let defined = self.problem.definitions.get(&var).filter(|_| *inner == Pattern::Any);
        let inner = defined.copied().unwrap_or(inner);
        let value = match self.fill(var).filter(|_| *inner == Pattern::Any) {
            Some(number) => self.number(&Number::Exactly(number), want)?,
            None if self.problem.read.contains(&var) => self.spelled_out(var, inner, want)?,
            None => self.pattern(inner, want)?,
        };
        self.names.insert(var, Bound::Tensor(value));
        Some(value)
    }

    fn typed(&mut self, inner: &'a Pattern, ty: &TypePattern, want: &Want) -> Option<Value> {
        let want = self.narrowed(want, ty)?;
        let value = self.pattern(inner, &want)?;
        let found = self.builder.graph[value].ty.as_tensor()?.clone();
        let shape = Attr::ints(found.shape.iter().cloned());
        let fits = self.unify(&ty.dtype, &Attr::DType(found.dtype))
            && ty.shape.as_ref().is_none_or(|meta| self.unify(meta, &shape));
        fits.then_some(value)
    }

    /// The terms of a sum or product, each made to go with those before it.
    fn terms(&mut self, terms: &'a [Pattern], want: &Want) -> Option<Vec<Value>> {
        self.scope(|| "one grouping of each sum and product".into());
        let mut want = Want { only_stored: false, ..want.clone() };
        if self.choices.exhausts() {
            (want.demanded, want.depth) = (None, None);
        }
        let mut values = vec![];
        for (position, term) in terms.iter().enumerate() {
            let value = self.at(position, |this| this.pattern(term, &want))?;
            let (dtype, shape) = (self.dtype(value)?, self.shape(value)?);
            if self.choices.exhausts() {
                want.keep(|own| own == dtype);
                want.beside.push(shape);
            } else {
                want = Want::beside(dtype, &shape);
            }
            values.push(value);
        }
        Some(values)
    }

    /// Joins neighbours by `op` until one value is left.
    fn grouped(&mut self, op: Name, mut values: Vec<Value>) -> Option<Value> {
        while values.len() > 1 {
            let at = if self.choices.exhausts() { 0 } else { self.choices.any("group", 0..values.len() - 1)? };
            let operands = values.drain(at..at + 2).map(Some).collect();
            values.insert(at, self.add(Node::new(op, Attrs::default(), operands, vec![]))?.0.result(0));
        }
        values.pop()
    }

    /// The values of the `for each` root at `position`.
    fn siblings(&mut self, position: usize, each: &'a Each) -> Option<Vec<Value>> {
        let most = self.walk.run;
        self.note_limit(LimitKind::Runs, || format!("runs of up to {most} siblings"));
        let count = (self.aimed_count("siblings", 2)).or_else(|| {
            self.choices.weighted("siblings", (2..=most).map(|count| (count, if count == 2 { 3 } else { 1 })))
        })?;
        let sibling = |row| {
            self.row = row;
            self.at((position, row), |this| this.item(each, row, &Want::any()))
        };
        (0..count).map(sibling).collect()
    }

    /// One item of a run, or one sibling. Each of its own names is a list, which an earlier run may have filled.
    fn item(&mut self, each: &'a Each, row: usize, want: &Want) -> Option<Value> {
        let mut lists = vec![];
        for var in &each.own {
            let list = if let Some(Bound::List(list)) = self.names.remove(var) { list } else { vec![] };
            self.names.extend(list.get(row).cloned().flatten().map(|bound| (*var, bound)));
            lists.push(list);
        }
        let value = self.pattern(&each.pattern, want)?;
        for (var, mut list) in each.own.iter().zip(lists) {
            if list.len() <= row {
                list.push(self.names.remove(var));
            }
            self.names.insert(*var, Bound::List(list));
        }
        Some(value)
    }

    fn dtype(&self, value: Value) -> Option<DType> {
        self.builder.graph[value].ty.dtype()
    }

    fn shape(&self, value: Value) -> Option<Vec<usize>> {
        self.builder.graph[value].ty.as_tensor()?.fixed_shape()
    }
}
