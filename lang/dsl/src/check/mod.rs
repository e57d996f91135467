//! Name and type checking, one salsa query per item.

mod call;
mod expression;
mod item;
mod mention;
mod meta;
mod names;
mod pattern;
mod ty;

use indexmap::IndexMap;
use rulec_ir::Name;

pub use item::BUILTIN_PASSES;
use mention::Mentions;
pub use mention::{Mention, Referent};
use ty::Ty;

use crate::ast::{Expr, RuleItem, Span};
use crate::diagnostic::{Code, Diagnostic, Problem};
use crate::interp::{Scope, Var};
use crate::library::{Db, File, ItemId, ItemKey, Library};
use crate::pattern::{Ops, Root};

/// What checking the patterns of an item has gathered so far.
#[derive(Default)]
struct Patterns {
    /// Whether sums and products match in any grouping.
    regroups: bool,
    op_variables: Vec<(Name, Ops)>,
    /// The named patterns being expanded, outermost first.
    expanding: Vec<ItemKey>,
    frames: u32,
    /// What each parameter of a named pattern was given, and where that is written.
    arguments: Vec<(Var, Scope, Expr)>,
    /// Expressions among the attributes, to check once every name is bound.
    computed: Vec<(Scope, Expr, Ty)>,
    in_each: bool,
    in_annotation: bool,
}

struct Checker<'l> {
    library: &'l Library,
    scope: Scope,
    variables: IndexMap<Var, Ty>,
    problems: Vec<Problem>,
    /// The item being checked. A problem in a named pattern that it uses is that pattern's to report.
    item: ItemKey,
    broken: bool,
    patterns: Patterns,
    mentions: Mentions,
}

impl<'l> Checker<'l> {
    fn new(library: &'l Library, item: ItemKey) -> Checker<'l> {
        let (scope, patterns) = (Scope::of(item), Patterns::default());
        let (variables, mentions) = (IndexMap::new(), Mentions::default());
        Checker { library, scope, variables, problems: vec![], item, broken: false, patterns, mentions }
    }

    fn report(&mut self, problem: Problem) {
        self.broken = true;
        if self.scope.item == self.item && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    fn error(&mut self, code: Code, span: Span, message: impl Into<String>) -> Ty {
        self.report(Problem::new(code, span, message));
        Ty::Any
    }

    fn define(&mut self, name: Name, ty: Ty) {
        self.variables.insert(self.scope.var(name), ty);
    }

    fn lookup(&self, name: Name) -> Option<&Ty> {
        self.variables.get(&self.scope.var(name))
    }

    /// Runs `body`, then forgets the variables that it defined.
    fn scoped<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (self.variables.clone(), self.mentions.in_scope.clone());
        let result = body(self);
        (self.variables, self.mentions.in_scope) = outer;
        result
    }

    fn expect(&mut self, expr: &Expr, wanted: &Ty) -> Ty {
        let found = self.expr(expr);
        if found.fits(wanted) { found } else { self.mismatch(expr.span, wanted, &found) }
    }

    fn mismatch(&mut self, span: Span, wanted: impl std::fmt::Display, found: &Ty) -> Ty {
        self.error(Code::Mismatch, span, format!("expected {wanted}, found {found}"))
    }
}

/// A rule's patterns and their variables, unless they have errors.
pub(crate) fn lower_roots(library: &Library, key: ItemKey, rule: &RuleItem) -> Option<(Vec<Root>, Vec<Var>)> {
    let mut checker = Checker::new(library, key);
    let roots = checker.roots(rule).into_iter().map(|(root, _)| root).collect();
    (!checker.broken).then(|| (roots, checker.variables.into_keys().collect()))
}

/// The mistakes that a two-way rule has when it is read from right to left.
fn check_reversed(library: &Library, key: ItemKey, reversed: &RuleItem) -> Vec<Problem> {
    let mut checker = Checker::new(library, key);
    checker.rule(reversed);
    let blame = |problem: Problem| problem.label("with `<=>`, each side is both a pattern and a replacement");
    checker.problems.into_iter().map(blame).collect()
}

#[salsa::tracked]
fn check_item<'db>(db: &'db dyn Db, id: ItemId<'db>) -> (Vec<Problem>, Vec<Mention>) {
    let (library, key) = (db.library(), id.key(db));
    match library.parse(key) {
        Err(problem) => (vec![problem.clone()], vec![]),
        Ok(item) => {
            let mut checker = Checker::new(library, key);
            checker.item(item);
            checker.problems.sort_by_key(|problem| problem.span.start);
            (checker.problems, checker.mentions.finish())
        }
    }
}

impl Library {
    /// Every mistake in the file, in order.
    pub fn check(&self, file: File) -> Vec<Diagnostic> {
        let located = |key| self.problems(key).iter().map(move |problem| self.locate(key, problem));
        self.items(file).flat_map(located).collect()
    }

    pub(crate) fn problems(&self, key: ItemKey) -> &[Problem] {
        &check_item(self, ItemId::new(self, key)).0
    }

    /// The names in the item, in order. One that does not parse has none.
    pub fn mentions(&self, key: ItemKey) -> &[Mention] {
        &check_item(self, ItemId::new(self, key)).1
    }
}
