//! What each kind of item must satisfy.

use indexmap::IndexSet;
use rulec_ir::{DType, Name};

use super::{Checker, Referent, Ty};
use crate::ast::{
    Arity, Definition, Driver, Expr, ExprKind, FnItem, GraphExpr, Ident, Item, Objective, OpChoice, OpItem, Param,
    RuleItem, Search, TypeExpr,
};
use crate::diagnostic::{Code, Problem};
use crate::kind::{DTypeClass, Kind};
use crate::library::ItemKey;
use crate::pattern::Root;
use crate::scope::Namespace;
use crate::syntax::ItemKind;
use crate::traits::Trait;

/// The whole-graph passes that are written in Rust, and that a pipeline may name.
pub const BUILTIN_PASSES: &[&str] = &[
    "fold_constants",
    "merge_duplicates",
    "sink_constants",
    "expand_tensorflow",
    "remove_dead_initializers",
    "expand_replicas",
    "lower",
    "without_egraphs",
];

impl Checker<'_> {
    pub(super) fn item(&mut self, item: &Item) {
        match item {
            Item::Use(name) => self.import(name),
            Item::Op(op) => self.op(op),
            Item::Rule(rule) => {
                self.scoped(|this| this.rule(rule));
                if let Some(reversed) = rule.reversed().filter(|_| self.problems.is_empty()) {
                    self.problems = super::check_reversed(self.library, self.item, &reversed);
                }
            }
            Item::Pattern(named) => self.named_pattern(named),
            Item::Fn(function) => self.function(function),
            Item::Pass { driver, rules, .. } => {
                rules.iter().for_each(|rule| _ = self.named(rule, Namespace::Rule));
                if let Driver::Saturate(Search { objective: Objective::Function(name), .. }) = driver {
                    self.objective(name);
                }
            }
            Item::Extend { pass, rules } => {
                if self.named(pass, Namespace::Step).is_none_or(|key| key.kind != ItemKind::Pass)
                    && self.problems.is_empty()
                {
                    let message = format!("`{}` is not a pass of rules, so it cannot be extended", pass.name);
                    self.error(Code::UnknownItem, pass.span, message);
                }
                rules.iter().for_each(|rule| _ = self.named(rule, Namespace::Rule));
            }
            Item::Pipeline { steps, .. } => self.pipeline(steps),
            Item::Graph(graph) => self.outer_graph(graph),
            Item::Test(test) => {
                if let Some(step) = test.with {
                    let is = |namespace| self.library.resolve(self.item.file, namespace, step.name).is_some();
                    let is_rule = is(Namespace::Rule) && !is(Namespace::Step);
                    self.named(&step, if is_rule { Namespace::Rule } else { Namespace::Step });
                }
                self.outer_graph(&test.graph);
                test.expected.iter().for_each(|expected| drop(self.operand(expected)));
            }
        }
        let name = match item {
            Item::Op(op) => op.name,
            Item::Rule(rule) => rule.name,
            Item::Pattern(function) | Item::Fn(function) => function.name,
            Item::Pass { name, .. } | Item::Pipeline { name, .. } => *name,
            _ => return,
        };
        // An old form of an op bears the name of the newest.
        let newest = self.library.resolve(self.item.file, Namespace::Callable, name.name);
        self.mention(name.span, Referent::Item(newest.filter(|_| name.name != self.item.name).unwrap_or(self.item)));
        let first =
            Namespace::of(self.item.kind).and_then(|namespace| match self.library.is_standard(self.item.file) {
                true if self.item.kind != ItemKind::Fn => {
                    self.library.find(namespace, self.item.name).filter(|key| self.library.is_standard(key.file))
                }
                _ => self.library.resolve(self.item.file, namespace, self.item.name),
            });
        if first.is_some_and(|first| first != self.item) {
            self.error(Code::Duplicate, name.span, format!("`{}` is defined twice", name.name));
        }
    }

    fn import(&mut self, name: &Ident) {
        if let Some(path) = name.name.strip_prefix('"').and_then(|path| path.strip_suffix('"')) {
            match self.item.file.imports(self.library).iter().find(|(import, _)| *import == path) {
                Some((_, Ok(_))) => {}
                Some((_, Err(why))) => {
                    drop(self.error(Code::Import, name.span, format!("cannot import `{path}`: {why}")))
                }
                None => drop(self.error(Code::Import, name.span, format!("`{path}` has not been loaded"))),
            }
            return;
        }
        let ops = self.library.all(Namespace::Callable).filter(|key| key.kind == ItemKind::Op);
        let dialects: Vec<&str> = ops.filter_map(|key| Some(key.name.as_str().rsplit_once('.')?.0)).collect();
        if !dialects.contains(&name.name.as_str()) {
            self.report(
                Problem::new(Code::Import, name.span, format!("there is no dialect `{}`", name.name))
                    .suggest(&name.name, dialects),
            );
        }
    }

    fn named(&mut self, name: &Ident, namespace: Namespace) -> Option<ItemKey> {
        let key = self.library.resolve(self.item.file, namespace, name.name);
        key.iter().for_each(|&key| self.mention(name.span, Referent::Item(key)));
        let builtins = if namespace == Namespace::Step { BUILTIN_PASSES } else { &[] };
        if key.is_none() && !builtins.contains(&name.name.as_str()) {
            let what = if namespace == Namespace::Rule { "rule" } else { "pass or pipeline" };
            let names = self.library.visible_names(self.item.file, namespace);
            let problem = Problem::new(Code::UnknownItem, name.span, format!("there is no {what} `{}`", name.name));
            self.report(problem.suggest(&name.name, names.iter().map(Name::as_str).chain(builtins.iter().copied())));
        }
        key
    }

    fn objective(&mut self, name: &Ident) {
        let key = self.library.resolve(self.item.file, Namespace::Callable, name.name);
        key.iter().for_each(|&key| self.mention(name.span, Referent::Item(key)));
        match key.map(|key| self.library.parse(key)) {
            Some(Ok(Item::Fn(function))) if function.params.len() == 4 => {}
            Some(Ok(Item::Fn(_))) => {
                let message =
                    format!("`{}` must take an op's name, its operands, its results and its latency", name.name);
                self.error(Code::Arguments, name.span, message);
            }
            Some(Err(_)) => {}
            _ => {
                let message = format!("`{}` is not `nodes`, `latency`, `bytes` or a function", name.name);
                let problem = Problem::new(Code::UnknownItem, name.span, message);
                self.report(problem.suggest(&name.name, ["nodes", "latency", "bytes"]));
            }
        }
    }

    fn pipeline(&mut self, steps: &[Ident]) {
        for step in steps {
            let mut reached: IndexSet<ItemKey> = self.named(step, Namespace::Step).into_iter().collect();
            let mut next = 0;
            while let Some(&key) = reached.get_index(next) {
                next += 1;
                let Ok(Item::Pipeline { steps, .. }) = self.library.parse(key) else { continue };
                reached
                    .extend(steps.iter().filter_map(|step| self.library.resolve(key.file, Namespace::Step, step.name)));
            }
            if reached.contains(&self.item) {
                let message = format!("the pipeline `{}` runs itself through this step", self.item.name);
                self.error(Code::Cycle, step.span, message);
            }
        }
    }

    fn traits(&mut self, given: &[Ident], known: &[Trait]) {
        let known = &Vec::from_iter(known.iter().map(|known| known.word()));
        for name in given.iter().filter(|name| !known.contains(&name.name.as_str())) {
            let problem = Problem::new(Code::Declaration, name.span, format!("there is no trait `{}`", name.name));
            self.report(problem.label(format!("the traits are: {}", known.join(", "))).suggest(&name.name, known));
        }
    }

    /// An operand's annotation, in which new names are bound.
    fn binding_annotation(&mut self, ty: &TypeExpr) -> Ty {
        if let Some((_, item)) = &ty.container {
            self.binding_annotation(item);
            return Ty::TENSOR;
        }
        let mut runs = 0;
        for extent in ty.shape.iter().flatten() {
            let (inner, bound) =
                if let ExprKind::Spread(inner) = &extent.kind { (&**inner, Ty::Int.list()) } else { (extent, Ty::Int) };
            runs += usize::from(bound != Ty::Int);
            match inner.as_name() {
                Some(name) if self.lookup(name).is_none() => self.declare(Ident { name, span: inner.span }, bound),
                _ if inner.kind == ExprKind::Wildcard => {}
                _ => drop(self.expect(inner, &bound)),
            }
        }
        if runs > 1 {
            self.error(Code::Declaration, ty.span, "an operand's shape has at most one `..`");
        }
        match (&ty.head, ty.head.as_ref().and_then(Expr::as_name)) {
            (_, Some(word)) if DTypeClass::named(&word).is_some() => {}
            (Some(head), Some(name)) if self.lookup(name).is_none() => {
                self.declare(Ident { name, span: head.span }, Ty::DType(None))
            }
            (Some(head), _) => match self.expr(head) {
                Ty::Any | Ty::DType(_) | Ty::Type => {}
                found => drop(self.mismatch(head.span, "a dtype or a type", &found)),
            },
            (None, _) => {}
        }
        Ty::Tensor(ty.word().and_then(|word| DType::from_name(&word)))
    }

    /// The type of an attribute, or of a function's parameter.
    fn kind(&mut self, param: &Param) -> Ty {
        let Some(ty) = &param.ty else { return Ty::Any };
        match Kind::named(ty) {
            Some(kind @ (Kind::Axis | Kind::Axes)) if ty.argument().is_none() => {
                let message = "an axis needs the rank that it counts in, as in `axis(x.rank)`";
                self.error(Code::Declaration, ty.span, message);
                Ty::of(kind)
            }
            Some(kind) => Ty::of(kind),
            None => {
                let kinds = Vec::from_iter(Kind::ALL.iter().map(|kind| kind.name()));
                let message = format!("`{}` needs the kind of a compile-time value", param.name.name);
                let problem = Problem::new(Code::Declaration, ty.span, message);
                self.report(
                    problem
                        .label(format!("the kinds are: {}", kinds.join(", ")))
                        .suggest(&ty.word().unwrap_or_default(), kinds),
                );
                Ty::Any
            }
        }
    }

    fn op(&mut self, op: &OpItem) {
        self.distinct(op.operands.iter().chain(&op.attrs).map(|param| param.name));
        self.traits(&op.traits, Trait::DECLARED_BY_OPS);
        self.define("outputs".into(), Ty::Any);
        for (position, param) in op.operands.iter().enumerate().filter(|(_, param)| !param.by_value) {
            let ty = param.ty.as_ref().map_or(Ty::TENSOR, |ty| self.binding_annotation(ty));
            if param.arity == Arity::Variadic && position + 1 < op.operands.len() {
                self.error(Code::Declaration, param.name.span, "only the last operand can be a run");
            }
            if let Some(default) = &param.default {
                let problem = Problem::new(Code::Declaration, default.span, "a tensor operand has no default");
                self.report(problem.label("mark it with `?` and use `??` in the body; attributes come after `;`"));
            }
            self.declare_parameter(param.name, if param.arity == Arity::Variadic { ty.list() } else { ty });
        }
        for param in op.valued_params() {
            let ty = self.kind(param);
            self.declare_parameter(param.name, ty);
        }
        for param in op.valued_params() {
            param.default.iter().for_each(|default| drop(self.expect(default, &Ty::of(Kind::of(param)))));
            param.ty.iter().filter_map(TypeExpr::argument).for_each(|rank| drop(self.expect(rank, &Ty::Int)));
        }
        for (variable, classes) in &op.bounds {
            self.mention_variable(variable.name, variable.span);
            if !matches!(self.lookup(variable.name), Some(Ty::DType(_))) {
                self.error(Code::UnknownName, variable.span, format!("no operand has the dtype `{}`", variable.name));
            }
            for class in classes.iter().filter(|class| DTypeClass::named(&class.name).is_none()) {
                let message = format!("`{}` is no dtype or class of dtypes", class.name);
                let problem = Problem::new(Code::UnknownName, class.span, message);
                self.report(problem.suggest(&class.name, DTypeClass::ALL.map(|(name, _)| name)));
            }
        }
        op.cost.iter().for_each(|cost| drop(self.expect(cost, &Ty::Int)));
        if let Definition::Body(body) = &op.definition {
            let (found, declared) =
                (self.operand(body), op.results.first().and_then(|(ty, _)| DType::from_name(&ty.word()?)));
            if let (Ty::Tensor(Some(found)), Some(declared)) = (found, declared)
                && found != declared
            {
                self.error(Code::Mismatch, op.results[0].0.span, format!("the body gives {found}, not {declared}"));
            }
            // A body settles the type, so its annotation may bind new names.
            op.results.iter().for_each(|(ty, _)| drop(self.result_annotation(ty)));
        } else if op.results.is_empty() {
            self.error(Code::Declaration, op.name.span, "an op with no body needs a result type, after `->`");
        } else {
            op.results.iter().for_each(|(ty, _)| drop(self.annotation(ty)));
        }
    }

    fn result_annotation(&mut self, ty: &TypeExpr) -> Ty {
        let runs = ty.shape.iter().flatten().filter(|extent| matches!(extent.kind, ExprKind::Spread(_))).count();
        if runs > 1 { self.annotation(ty) } else { self.binding_annotation(ty) }
    }

    fn function(&mut self, function: &FnItem) {
        self.distinct(function.params.iter().map(|param| param.name));
        for param in &function.params {
            let ty = self.kind(param);
            param.default.iter().for_each(|default| drop(self.expect(default, &ty)));
            self.declare_parameter(param.name, ty);
        }
        self.expect(&function.body, &function.result.as_ref().and_then(Kind::named).map_or(Ty::Any, Ty::of));
    }

    fn named_pattern(&mut self, named: &FnItem) {
        self.distinct(named.params.iter().map(|param| param.name));
        self.pattern(&named.body);
        for param in named.params.iter().filter(|param| param.ty.is_some() || param.default.is_some()) {
            let message = "a pattern's parameter is a plain name; annotate it where it is used";
            self.error(Code::Declaration, param.name.span, message);
        }
        for param in &named.params {
            self.mention_variable(param.name.name, param.name.span);
            if self.lookup(param.name.name).is_none() {
                let message = format!("the pattern never binds `{}`", param.name.name);
                self.error(Code::Declaration, param.name.span, message);
                self.define(param.name.name, Ty::Any);
            }
        }
        self.finish_patterns();
    }

    pub(super) fn rule(&mut self, rule: &RuleItem) {
        self.traits(&rule.traits, Trait::OF_RULES);
        for (_, choice) in &rule.op_variables {
            if let OpChoice::Trait(name) = choice {
                self.traits(&[*name], Trait::OF_OPS);
            }
        }
        let roots = self.roots(rule);
        if self.broken && self.problems.is_empty() {
            // The mistake is reported where it is. Names that it kept from being bound are not mistakes too.
            return;
        }
        for ((root, _), written) in roots.iter().zip(&rule.roots) {
            if root.pattern().depth() == 0 && !self.broken {
                let problem = Problem::new(Code::Replacement, written.span, "a rule's pattern must start with an op");
                self.report(match self.inner_root_hint(rule, written) {
                    Some(hint) => problem.label(hint),
                    None => problem,
                });
            }
        }
        rule.statements.iter().for_each(|statement| self.statement(statement));
        let replacements = match &rule.replacement.kind {
            ExprKind::List(items)
                if roots.len() > 1 && items.iter().all(|item| !matches!(item.kind, ExprKind::Spread(_))) =>
            {
                &items[..]
            }
            _ => std::slice::from_ref(&rule.replacement),
        };
        let found: Vec<Ty> = replacements.iter().map(|replacement| self.operand(replacement)).collect();
        let counted = roots.iter().all(|(root, _)| matches!(root, Root::One(pattern) if !pattern.is_all_results()));
        if counted && found.len() != roots.len() && (found.len() > 1 || matches!(found[0], Ty::Tensor(_))) {
            let message = format!("the rule matches {} values, but gives {}", roots.len(), found.len());
            self.error(Code::Replacement, rule.replacement.span, message);
        } else if counted {
            for (((_, matched), found), replacement) in roots.iter().zip(&found).zip(replacements) {
                if let (Ty::Tensor(Some(matched)), Ty::Tensor(Some(found))) = (matched, found)
                    && matched != found
                {
                    let message = format!("this is {found}, but it replaces {matched}");
                    let problem = Problem::new(Code::Replacement, replacement.span, message);
                    self.report(problem.label("a replacement must have the type of what it replaces"));
                }
            }
        }
    }

    /// What to write, if `root` only names a value that another root matches on its way.
    fn inner_root_hint(&self, rule: &RuleItem, root: &Expr) -> Option<String> {
        let name = root.as_name().filter(|_| rule.roots.len() > 1)?;
        let mut pending: Vec<&Expr> = rule.roots.iter().collect();
        while let Some(part) = pending.pop() {
            if matches!(&part.kind, ExprKind::Bind(bound, _) if bound.name == name) {
                let pattern = self.library.source(self.item, part.span);
                return Some(format!(
                    "to replace `{name}` too, write `{pattern}` here, and only `{name}` where that is now"
                ));
            }
            pending.extend(part.children());
        }
        Some(format!("to replace `{name}` too, say what computes it, as in `{name} @ Relu(_)`"))
    }

    /// A graph that is not a region, in whose inputs new names are symbols.
    fn outer_graph(&mut self, graph: &GraphExpr) {
        let mut graph = graph.clone();
        for param in &mut graph.params {
            let mut ty = param.ty.as_mut();
            while let Some(TypeExpr { container, shape, .. }) = ty {
                for extent in shape.iter_mut().flatten() {
                    for symbol in extent.arithmetic_names() {
                        if self.lookup(symbol.name).is_none() {
                            self.declare(symbol, Ty::Int);
                        }
                    }
                    if extent.kind == ExprKind::Wildcard {
                        extent.kind = ExprKind::Fresh;
                    }
                }
                ty = container.as_mut().map(|(_, item)| &mut **item);
            }
        }
        self.graph(&graph);
    }
}
