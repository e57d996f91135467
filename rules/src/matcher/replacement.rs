//! From a match to its replacement: the conditions, the new nodes, and the checks that make a rule safe by default.

use indexmap::IndexMap;
use itertools::Itertools;
use rulec_dsl::ast::{Expr, ExprKind, Statement};
use rulec_dsl::pattern::Site;
use rulec_dsl::{Interpreter, Need, Scope, Stop, Val};
use rulec_ir::{Dim, Facts, Graph, Info, Name, Node, OpError, Tensor, Type};

use super::bounds::bounds;
use super::meta::same_setting;
use super::{Bound, Matcher, Purpose};
use crate::miss::Reason;
use crate::patch::Patch;
use crate::subject::Subject;

type Missed = (Site, Reason);

struct Evaluation<'a, S: Subject> {
    subject: &'a S,
    interpreter: Interpreter<'a>,
    inputs: IndexMap<S::Id, Val>,
}

impl<S: Subject> Evaluation<'_, S> {
    fn tensor(&mut self, id: S::Id) -> Val {
        let (subject, interpreter) = (self.subject, &mut self.interpreter);
        let input = self.inputs.entry(id).or_insert_with(|| {
            let input = interpreter.input(subject.info(id).clone());
            if let Val::Tensor { value, .. } = input {
                interpreter.usage.insert(value, subject.usage(id));
                if matches!(subject.info(id).ty, Type::Resource(_)) {
                    let ops = subject.users(id).into_iter().filter_map(|user| subject.op(user));
                    interpreter.accesses.insert(value, ops.sorted().dedup().collect());
                }
            }
            input
        });
        input.clone()
    }

    /// Runs `step`, again each time that it stops for a weight, or for bounds, which the subject can give.
    fn with_weights<T>(&mut self, step: impl Fn(&mut Interpreter) -> Result<T, Stop>) -> Result<T, Stop> {
        loop {
            let outcome = step(&mut self.interpreter);
            let Err(Stop::Blocked(Need::Values(positions))) = &outcome else { return outcome };
            if self.answer_bounds() {
                continue;
            }
            let (weights, subject) = (&mut self.interpreter.weights, self.subject);
            let loaded = weights.len();
            for (&id, input) in positions.iter().filter_map(|&position| self.inputs.get_index(position)) {
                if let Val::Tensor { value, .. } = input
                    && subject.info(id).constant
                    && !weights.contains_key(value)
                {
                    weights.extend(subject.elements(id).map(|tensor| (*value, tensor)));
                }
            }
            if weights.len() == loaded {
                return outcome;
            }
        }
    }

    /// Whether any were asked for.
    fn answer_bounds(&mut self) -> bool {
        let mut answered = false;
        for (&id, input) in &self.inputs {
            if let Val::Tensor { value, .. } = input
                && let Some(answer @ None) = self.interpreter.bounds.get_mut().get_mut(value)
            {
                let narrowed = |(least, most): (i128, i128)| Some([least.try_into().ok()?, most.try_into().ok()?]);
                (*answer, answered) = (Some(bounds(self.subject, id).and_then(narrowed)), true);
            }
        }
        answered
    }

    fn combine(&mut self, op: Name, first: Val, others: &[S::Id]) -> Result<Val, Stop> {
        others.iter().try_fold(first, |so_far, &id| {
            let operands = vec![so_far, self.tensor(id)];
            self.interpreter.call_op(op, operands, vec![], None)
        })
    }

    fn value(&mut self, bound: &Bound<S::Id>) -> Result<Val, Stop> {
        Ok(match bound {
            Bound::Free | Bound::Absent => Val::None,
            Bound::Tensor(id) => self.tensor(*id),
            Bound::Terms(op, ids) => {
                let first = self.tensor(ids[0]);
                self.combine(*op, first, &ids[1..])?
            }
            Bound::Attr(attr) => attr.into(),
            Bound::Region(region, ids) => Val::closure(region.clone(), ids.iter().map(|&id| self.tensor(id)).collect()),
            Bound::Attrs(attrs) => Val::Attrs(attrs.clone()),
            Bound::Op(op) => Val::Op(*op),
            Bound::List(items) => Val::List(items.iter().map(|item| self.value(item)).try_collect()?),
        })
    }
}

impl<'a, S: Subject> Matcher<'a, S> {
    pub(super) fn patch(&self) -> Result<Patch<S::Id>, Missed> {
        let (facts, fresh_symbols) = (self.context.facts.clone(), self.subject.fresh_symbols());
        let graph = Graph { facts, fresh_symbols, ..Graph::default() };
        let mut interpreter = Interpreter::new(self.context.library, Scope::of(self.rule.key), graph);
        interpreter.typical = self.context.typical;
        let mut evaluation = Evaluation { subject: self.subject, interpreter, inputs: IndexMap::new() };
        self.conditions(&mut evaluation)?;
        let site = self.site(self.rule.item.replacement.span);
        let replaces = self.replace(&mut evaluation).map_err(|stop| (site, Reason::from(stop)))?;
        let notes = std::mem::take(&mut evaluation.interpreter.notes);
        let mut graph = evaluation.interpreter.finish().graph;
        let roots: Vec<S::Id> = self.targets.iter().map(|target| target.id).filter(|_| replaces).collect();
        let retypes = match self.keeps_types(&graph, &roots) {
            Ok(()) => false,
            Err(_) if self.may_retype(&graph, &roots) => true,
            Err(reason) => return Err((site, reason)),
        };
        self.vet(&mut graph).map_err(|reason| (site, reason))?;
        let inputs = evaluation.inputs.into_keys().collect();
        Ok(Patch { rule: self.rule.name(), graph, inputs, roots, matched: self.matched.clone(), retypes, notes })
    }

    /// Binds the pattern's names, and runs the `if` and `let` lines.
    fn conditions(&self, evaluation: &mut Evaluation<S>) -> Result<(), Missed> {
        let invalid = |site: Site| move |stop: Stop| (site, Reason::from(stop));
        for &var in &self.rule.variables {
            let value = evaluation
                .value(self.bound(var).unwrap_or(&Bound::Absent))
                .map_err(invalid(self.site(self.rule.item.name.span)))?;
            evaluation.interpreter.bind(var, value);
        }
        let interpreter = &mut evaluation.interpreter;
        for check in &self.deferred {
            let site = Site { item: check.scope.item, span: check.expr.span };
            interpreter.scope = check.scope;
            let wanted = interpreter.eval(check.expr).map_err(invalid(site))?;
            let equal = match &check.found {
                None => wanted == Val::None,
                Some(found) => wanted.attr().is_ok_and(|wanted| same_setting(found, &wanted, check.rank)),
            };
            if !equal {
                let found = check.found.as_ref().map_or(Val::None, Val::from);
                return Err((site, Reason::Condition(format!("expected {wanted}, found {found}"))));
            }
        }
        interpreter.scope = Scope::of(self.rule.key);
        for statement in &self.rule.item.statements {
            let site = self.site(statement.expr().span);
            let Statement::Guard(condition) = statement else {
                evaluation.with_weights(|interpreter| interpreter.execute(statement)).map_err(invalid(site))?;
                continue;
            };
            let source = self.context.library.source(site.item, site.span);
            match evaluation.with_weights(|interpreter| interpreter.eval(condition)).map_err(invalid(site))? {
                Val::Bool(true) => {}
                Val::Open(facts) if !facts.is_empty() => return Err((site, Reason::Unproved(facts[0].clone()))),
                Val::Open(_) => return Err((site, Reason::Condition(format!("cannot prove `{source}`")))),
                other => {
                    let explains = self.purpose == Purpose::Explain;
                    let values = explains.then(|| self.parts(&mut evaluation.interpreter, condition));
                    let values: String = values.iter().flatten().unique().map(|value| format!("; {value}")).collect();
                    return Err((site, Reason::Condition(format!("`{source}` is {other}{values}"))));
                }
            }
        }
        Ok(())
    }

    /// The values of what a condition compares and combines.
    fn parts(&self, interpreter: &mut Interpreter, expr: &Expr) -> Vec<String> {
        let value = interpreter.eval(expr);
        match (&expr.kind, value) {
            (ExprKind::Binary(_, a, b), Ok(Val::Bool(_) | Val::Open(_))) => {
                [self.parts(interpreter, a), self.parts(interpreter, b)].concat()
            }
            (ExprKind::Not(inner), _) => self.parts(interpreter, inner),
            (_, Ok(value)) => {
                let (source, value) = (self.context.library.source(self.rule.key, expr.span), value.to_string());
                (source != value).then(|| format!("`{source}` is {value}")).into_iter().collect()
            }
            (_, Err(_)) => vec![],
        }
    }

    /// Makes the graph's outputs. False if the right side is only an error or a remark.
    fn replace(&self, evaluation: &mut Evaluation<S>) -> Result<bool, Stop> {
        let values = match evaluation.with_weights(|interpreter| interpreter.eval(&self.rule.item.replacement))? {
            Val::None if !evaluation.interpreter.notes.is_empty() => return Ok(false),
            // An op with any number of results gives a list even of one.
            Val::List(values) if self.targets.len() > 1 || matches!(values[..], [Val::Tensor { .. }]) => {
                values.to_vec()
            }
            one => vec![one],
        };
        if values.len() != self.targets.len() {
            rulec_ir::refuse!("the rule matches {} values, but gives {}", self.targets.len(), values.len());
        }
        for (mut value, target) in values.into_iter().zip(&self.targets) {
            if let Some((op, others)) = &target.others {
                value = evaluation.combine(*op, value, others)?;
            }
            let output = evaluation.interpreter.operand(value, self.subject.info(target.id).ty.dtype())?;
            evaluation.interpreter.graph_mut().add_output("", output);
        }
        Ok(true)
    }

    fn keeps_types(&self, graph: &Graph, roots: &[S::Id]) -> Result<(), Reason> {
        let facts = self.context.facts;
        if let Some(fact) = graph.facts.iter().skip(facts.iter().count()).find(|fact| !facts.imply(fact)) {
            return Err(Reason::Unproved(fact.clone()));
        }
        for (root, output) in roots.iter().zip(graph.output_values()) {
            let [from, to] =
                [self.subject.info(*root), &graph[output]].map(|info| info.ty.map_dims(&|dim| facts.simplify(dim)));
            // A type that is not fully known equals another only if the two are one value's.
            let forwarded = graph[output.node].is_input();
            if from != to || !(matches!(from, Type::Tensor(_) | Type::Resource(_)) || forwarded) {
                return Err(Reason::ChangesType { from, to });
            }
        }
        Ok(())
    }

    fn may_retype(&self, graph: &Graph, roots: &[S::Id]) -> bool {
        let mut pairs = roots.iter().zip(graph.output_values());
        let fits = |from: &Type, to: &Type| match self.subject.stands_for_unknown_shapes() {
            true => from.dtype() == to.dtype(),
            false => may_be_one(from, to, &graph.facts),
        };
        self.rule.may_retype()
            && self.subject.may_retype()
            && pairs.all(|(&root, output)| fits(&self.subject.info(root).ty, &graph[output].ty))
    }

    /// Folds the small constants, and makes the checks that are left.
    fn vet(&self, graph: &mut Graph) -> Result<(), Reason> {
        graph.prune();
        if !self.subject.folds_constants() {
            return Ok(());
        }
        let finite = |info: &Info| info.tensor().is_none_or(Tensor::all_finite);
        if graph.ops().any(|node| !node.results.iter().all(finite) && node.reads().all(|value| finite(&graph[value]))) {
            return Err(Reason::Overflow);
        }
        for node in graph.nodes.iter_mut().filter(|node| !node.is_leaf() && !node.effect) {
            if let [result] = &node.results[..]
                && let Some(tensor) = result.tensor()
            {
                *node = Node::constant(tensor.clone());
            }
        }
        graph.prune();
        if graph.ops().any(|node| node.attrs.any_dim(&Dim::has_fresh_symbol)) {
            return Err(Reason::Invalid(OpError::Unsupported("it names a size that depends on data".into())));
        }
        let Some(expressible) = self.context.expressible else { return Ok(()) };
        graph.ops().try_for_each(|node| expressible(graph, node)).map_err(Reason::Inexpressible)
    }
}

/// Whether two types differ only in what one of them leaves to a run.
fn may_be_one(a: &Type, b: &Type, facts: &Facts) -> bool {
    let fits =
        |(a, b): (&Dim, &Dim)| a.has_fresh_symbol() || b.has_fresh_symbol() || facts.simplify(a) == facts.simplify(b);
    match (a, b) {
        (Type::Unknown, _) | (_, Type::Unknown) => true,
        (Type::Tensor(a), Type::Tensor(b)) => {
            (a.dtype, a.rank()) == (b.dtype, b.rank()) && a.shape.iter().zip(b.shape.iter()).all(fits)
        }
        (Type::Sequence(a), Type::Sequence(b)) | (Type::Optional(a), Type::Optional(b)) => may_be_one(a, b, facts),
        _ => a == b || a.dtype().is_some_and(|dtype| b.dtype() == Some(dtype)),
    }
}
