//! Builds a graph in the form of a rule's patterns, as a function of a series of choices.
//!
//! It only proposes. Typing and the real matcher decide what is an instance.

mod fit;
mod leaf;
mod names;
mod node;
mod open;
mod settings;
mod sizes;
mod want;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::hash::Hash;

use rulec_dsl::ast::Expr;
use rulec_dsl::pattern::{Each, Number, Operand, Pattern, Root};
use rulec_dsl::{Builder, ItemKey, Library, Rule, Var};
use rulec_ir::{Attr, Attrs, DType, Graph, Name, Node, Tensor, Value};
use rustc_hash::FxHashMap;

use crate::choices::{Choice, Choices, Source, hash};
use crate::flow::Uses;
use crate::prove::Marker;
use crate::values::Values;
use crate::vocabulary::Vocabulary;
pub use leaf::ORDINARY;
use names::Bound;
use want::Want;

/// The greatest rank, and the greatest size of an operand, in a full walk.
pub const BOUND: usize = 3;

/// How far a full walk goes.
#[derive(Clone, Copy)]
pub struct Walk {
    pub rank: usize,
    pub sizes: &'static [usize],
    /// The dtype that every operand takes, if it can. `None` for all of them.
    pub dtype: Option<DType>,
    /// The most siblings, and the most operands that the runs have between them.
    pub run: usize,
    /// Whether it is to stop at anything in the patterns that could tell one shape from another.
    pub pointwise: bool,
}

impl Walk {
    pub const FULL: Walk = Walk { rank: BOUND, sizes: &[0, 1, 2, 3], dtype: None, run: 3, pointwise: false };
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
    /// The strings in each op's body.
    strings: RefCell<FxHashMap<ItemKey, Vec<String>>>,
}

/// A left side.
#[derive(Clone)]
pub struct Draft {
    pub graph: Graph,
    /// The `~` constants, each with one unit of its last digit.
    pub approximate: Vec<(Tensor, f64)>,
    pub markers: Vec<Marker>,
    /// Whether the matcher is to see the inputs' sizes as symbols.
    pub symbolic: bool,
    /// How many users each value has outside the graph.
    pub other_users: usize,
}

pub struct Attempt {
    /// Or how many patterns were built before one failed.
    pub draft: Result<Draft, usize>,
    pub made: Vec<Choice>,
    /// In a full walk, the limits that it kept to. `None` if it met a choice that cannot be walked in full.
    pub limits: Option<BTreeSet<String>>,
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
    symbolic: bool,
    /// Whether the operands are sizes of other tensors.
    of_sizes: bool,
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
    limits: Option<BTreeSet<String>>,
    /// The position among siblings.
    row: usize,
    progress: usize,
}

impl<'a> Problem<'a> {
    pub fn new(library: &'a Library, rule: &'a Rule) -> Problem<'a> {
        let mut definitions = FxHashMap::default();
        for root in &rule.roots {
            if let Root::One(pattern) = root {
                collect_definitions(pattern, &mut definitions);
            }
        }
        let (vocabulary, uses, strings) = (Vocabulary::of(library, rule.key), RefCell::default(), RefCell::default());
        Problem { library, rule, vocabulary, definitions, conditions: vec![], fills: vec![], uses, strings }
    }

    /// `general` is `written` without its tests of the `ignored` words.
    pub fn for_walks(library: &'a Library, written: &'a Rule, general: &'a Rule, ignored: &[&str]) -> Problem<'a> {
        let (conditions, fills) = (fit::early_conditions(general), fit::fills(library, written, ignored));
        Problem { conditions, fills, ..Problem::new(library, general) }
    }

    pub fn is_exact(&self) -> bool {
        self.rule.item.numerics == rulec_dsl::ast::Numerics::Exact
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
                symbolic: false,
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
        };
        let other_users = generator.roots();
        let Generator { builder, approximate, markers, theme, choices, limits, progress, .. } = generator;
        let draft =
            |other_users| Draft { graph: builder.graph, approximate, markers, symbolic: theme.symbolic, other_users };
        Attempt { draft: other_users.map(draft).ok_or(progress), made: choices.made, limits }
    }
}

pub fn has_runs(rule: &Rule) -> bool {
    rule.roots.iter().any(|root| matches!(root, Root::Siblings(_)) || has_run(root.pattern()))
}

fn has_run(pattern: &Pattern) -> bool {
    match pattern {
        Pattern::Bind(_, inner) | Pattern::Typed(inner, _) => has_run(inner),
        Pattern::Terms(_, parts, _) | Pattern::Alternatives(parts) => parts.iter().any(has_run),
        Pattern::Op(op) => {
            op.operands.iter().any(|own| matches!(own, Operand::Run { .. }) || own.pattern().is_some_and(has_run))
        }
        Pattern::Any | Pattern::Number(..) | Pattern::Elements(..) => false,
    }
}

/// Alternatives and runs are left out, since what they say of a name need not hold.
fn collect_definitions<'a>(pattern: &'a Pattern, found: &mut FxHashMap<Var, &'a Pattern>) {
    match pattern {
        Pattern::Bind(var, inner) => {
            if matches!(**inner, Pattern::Op(_) | Pattern::Terms(..)) && !inner.mentions(*var) {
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
                Root::Siblings(each) => {
                    let most = self.walk.run;
                    self.limit(|| format!("runs of up to {most} siblings"));
                    let count = self.choices.weighted("siblings", [(2, 3), (3, u32::from(most > 2))])?;
                    let sibling = |row| {
                        self.row = row;
                        self.at((position, row), |this| this.item(each, row, &Want::any()))
                    };
                    (0..count).map(sibling).collect::<Option<_>>()?
                }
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
        if let (Some(limits), true) = (&mut self.limits, self.choices.exhausts()) {
            limits.insert(text());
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
            Pattern::Bind(var, inner) => match self.names.get(var).cloned() {
                Some(Bound::Tensor(value)) => value,
                Some(Bound::Pending) => return self.unbounded().and(None),
                _ => {
                    let defined = self.problem.definitions.get(var).filter(|_| **inner == Pattern::Any);
                    self.names.insert(*var, Bound::Pending);
                    let inner = defined.copied().unwrap_or(inner);
                    let value = match self.fill(*var).filter(|_| *inner == Pattern::Any) {
                        Some(number) => self.number(&Number::Exactly(number), want)?,
                        None => self.pattern(inner, want)?,
                    };
                    self.names.insert(*var, Bound::Tensor(value));
                    value
                }
            },
            Pattern::Number(number, _) => self.number(number, want)?,
            Pattern::Elements(elements, _) => self.elements(elements, want)?,
            Pattern::Typed(inner, ty) => {
                let want = self.narrowed(want, ty)?;
                let value = self.pattern(inner, &want)?;
                let found = self.builder.graph[value].ty.as_tensor()?.clone();
                let shape = Attr::ints(found.shape.iter().cloned());
                let fits = self.unify(&ty.dtype, &Attr::DType(found.dtype))
                    && ty.shape.as_ref().is_none_or(|meta| self.unify(meta, &shape));
                fits.then_some(value)?
            }
            Pattern::Op(op) => self.node(op, want)?,
            Pattern::Terms(op, terms, _) => {
                self.limit(|| "one grouping of each sum and product".into());
                let mut want = want.clone();
                want.only_stored = false;
                if self.choices.exhausts() {
                    want.demanded = None;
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
                while values.len() > 1 {
                    let at =
                        if self.choices.exhausts() { 0 } else { self.choices.any("group", 0..values.len() - 1)? };
                    let operands = values.drain(at..at + 2).map(Some).collect();
                    values.insert(at, self.add(Node::new(*op, Attrs::default(), operands, vec![]))?.0.result(0));
                }
                values.pop()?
            }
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
