//! Types, regions and whole graphs.

use rulec_ir::{DType, Dim, Graph, Info, Region, TensorType, Type, refuse};

use super::{Interpreter, Level, Scope, Storage, Val};
use crate::ast::{Arity, Expr, ExprKind, GraphExpr, Ident, Param, TypeExpr};
use crate::builder::Builder;
use crate::failure::{Failure, Stop};
use crate::library::{ItemKey, Library};

impl Interpreter<'_> {
    /// The dtype of an annotation, if it has a definite one.
    pub(crate) fn eval_dtype(&mut self, ty: &TypeExpr) -> Option<DType> {
        match self.eval(ty.head.as_ref()?).ok()? {
            Val::DType(dtype) => Some(dtype),
            Val::Type(ty) => ty.dtype(),
            _ => None,
        }
    }

    pub(crate) fn eval_type(&mut self, ty: &TypeExpr) -> Result<Type, Stop> {
        if let Some((container, item)) = &ty.container {
            let item = self.eval_type(item).unwrap_or(Type::Unknown).into();
            return Ok(match container.as_str() {
                "sequence" => Type::Sequence(item),
                "optional" => Type::Optional(item),
                _ => Type::Resource(item),
            });
        }
        let Some(head) = &ty.head else { refuse!("this type needs a dtype") };
        match (self.eval(head)?, &ty.shape) {
            (Val::Builtin("any"), None) => Ok(Type::Unknown),
            (Val::Type(whole), None) => Ok(whole),
            (dtype, None) => Ok(Type::Unranked(dtype.dtype()?)),
            (dtype, Some(extents)) => {
                let dims = Val::list(self.spread(extents)?).dims()?;
                if let Some(negative) = dims.iter().find(|dim| dim.surely_lt(&Dim::ZERO)) {
                    refuse!("a size cannot be {negative}");
                }
                Ok(TensorType::new(dtype.dtype()?, dims).into())
            }
        }
    }

    /// `graph(...) { ... }` inside another graph or a body.
    pub(super) fn region(&mut self, region: &GraphExpr) -> Result<Val, Stop> {
        let outer = self.graph();
        let graph = Graph { facts: outer.facts.clone(), fresh_symbols: outer.fresh_symbols, ..Graph::default() };
        self.levels.push(Level { tolerant: true, ..Level::new(self.library, graph) });
        let built = self.scoped(|this| {
            region.params.iter().try_for_each(|param| this.parameter(param))?;
            this.fill(region, &region.result)
        });
        let Level { builder: Builder { mut graph, .. }, captures, .. } =
            self.levels.pop().expect("it was pushed above");
        built?;
        graph.prune();
        let region = Region { graph: graph.into(), captures: captures.len() };
        Ok(Val::closure(region, captures.into_iter().map(|(outer, _)| outer).collect()))
    }

    fn parameter(&mut self, param: &Param) -> Result<(), Stop> {
        let name = param.name.name;
        let Some(declared) = &param.ty else { refuse!("the input `{name}` needs a type") };
        let value = if let (Arity::Variadic, Some(types)) = (param.arity, &declared.head) {
            let mut inputs = vec![];
            for ty in self.eval(types)?.items()? {
                let Val::Type(ty) = ty else { return ty.expected("a type") };
                inputs.push(self.input(ty.clone().into()));
            }
            Val::list(inputs)
        } else {
            let ty = self.eval_type(declared)?;
            let default = match param.default.as_ref().map(|default| self.eval(default)).transpose()? {
                Some(Val::Literal(tensor)) => Some(tensor),
                Some(other) => return other.expected("a constant such as `f32([1, 2])`"),
                None => None,
            };
            let graph = self.graph_mut();
            let value = graph.add_input(name.as_str(), Info::from(ty));
            graph.inputs.last_mut().expect("it was just added").default = default;
            self.tensor(value)
        };
        self.define(name, value);
        Ok(())
    }

    /// Runs a graph's statements, and makes `result` its outputs.
    fn fill(&mut self, graph: &GraphExpr, result: &Expr) -> Result<(), Stop> {
        graph.statements.iter().try_for_each(|statement| self.execute(statement))?;
        let outputs = self.eval(result)?.into_results();
        if !graph.output_names.is_empty() && graph.output_names.len() != outputs.len() {
            refuse!("the graph names {} outputs, but has {}", graph.output_names.len(), outputs.len());
        }
        for (index, output) in outputs.into_iter().enumerate() {
            let value = self.operand(output, None)?;
            let name =
                graph.output_names.get(index).map_or(format!("output_{index}"), |Ident { name, .. }| name.to_string());
            self.graph_mut().add_output(name, value);
        }
        Ok(())
    }

    /// Makes a symbol of each new name in an input's shape, and one with a made-up name of each `_`.
    fn declare_symbols(&mut self, input: &str, ty: &mut TypeExpr) {
        if let Some((_, item)) = &mut ty.container {
            return self.declare_symbols(input, item);
        }
        for (axis, extent) in ty.shape.iter_mut().flatten().enumerate() {
            if matches!(extent.kind, ExprKind::Wildcard | ExprKind::Fresh) {
                let joined = format!("{input}_dim{axis}").as_str().into();
                extent.kind = ExprKind::Path(crate::ast::Path { parts: vec![joined], joined });
            }
            for Ident { name, .. } in extent.arithmetic_names() {
                if self.lookup(name).is_none() {
                    self.define(name, Val::Int(Dim::named(&name)));
                }
            }
        }
    }
}

impl Library {
    /// Builds a graph of the item `key`, with the outputs that `result` gives after the graph's statements.
    pub fn build_graph(&self, key: ItemKey, graph: &GraphExpr, result: &Expr) -> Result<Graph, Failure> {
        self.build(key, graph, result, None, true)
    }

    /// Builds the graph of a `.graph` file. `assuming` is as in a [`Builder`].
    pub fn build_model(
        &self,
        key: ItemKey,
        graph: &GraphExpr,
        storage: Storage,
        assuming: bool,
    ) -> Result<Graph, Failure> {
        self.build(key, graph, &graph.result, Some(storage), assuming)
    }

    fn build(
        &self,
        key: ItemKey,
        graph: &GraphExpr,
        result: &Expr,
        storage: Option<Storage>,
        assuming: bool,
    ) -> Result<Graph, Failure> {
        let mut facts = rulec_ir::Facts::default();
        // A second round lets the nodes before an equality was learnt profit from it.
        for last in [false, true] {
            let known = facts.solved_count();
            let mut interpreter = Interpreter::new(self, Scope::of(key), Graph { facts, ..Graph::default() });
            interpreter.storage = storage;
            interpreter.level().builder.assuming = assuming;
            interpreter.tolerate_blocked_ops();
            let built = graph.params.iter().try_for_each(|param| {
                let mut param = param.clone();
                param.ty.iter_mut().for_each(|ty| interpreter.declare_symbols(&param.name.name, ty));
                interpreter.parameter(&param)
            });
            if let Err(stop) = built.and_then(|()| interpreter.fill(graph, result)) {
                let failure = Failure::from(stop);
                return Err(Failure { place: failure.place.or(Some((key, result.span))), ..failure });
            }
            let mut built = interpreter.finish().graph;
            if last || built.facts.solved_count() == known || built.fresh_symbols > 0 {
                built.prune();
                return Ok(built);
            }
            facts = built.facts;
        }
        unreachable!("the last round returns")
    }
}
