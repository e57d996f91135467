//! Calls of ops, functions, dtypes and graphs.

use itertools::Itertools;
use rulec_ir::{Attrs, DType, Info, Name, Node, NodeId, OpError, Type, refuse};

use super::literal::Array;
use super::{Interpreter, Scope, Val};
use crate::ast::{Argument, Arity, Expr, ExprKind, Item, OpItem, Param};
use crate::failure::{Need, Stop};
use crate::instance::Form;
use crate::kind::Kind;
use crate::library::ItemKey;

pub(super) type Named = Vec<(Name, Val)>;

impl Interpreter<'_> {
    fn callee(&mut self, callee: &Expr) -> Result<Val, Stop> {
        match &callee.kind {
            // A model's input or symbol may bear the name of an op or a function.
            ExprKind::Path(path) if matches!(self.lookup(path.parts[0]), Some(Val::Tensor { .. } | Val::Int(_))) => {
                self.global(path.joined).or_else(|_| self.path(path))
            }
            _ => self.eval(callee),
        }
    }

    fn arguments(&mut self, arguments: &[Argument]) -> Result<(Vec<Val>, Named), Stop> {
        let (mut positional, mut named) = (vec![], vec![]);
        for argument in arguments {
            match argument {
                Argument::Positional(value) => positional.extend(self.spread([value])?),
                Argument::Named(label, value) => named.push((label.name, self.eval(value)?)),
                Argument::Rest(name, _) => match name.and_then(|name| self.lookup(name.name)) {
                    // These go first, so that an attribute that is also named takes the named value.
                    Some(Val::Attrs(attrs)) => {
                        drop(named.splice(..0, attrs.iter().map(|(name, attr)| (name, attr.into()))))
                    }
                    Some(Val::None) => {}
                    _ => refuse!("`..` must be followed by a name that a pattern's `..` bound"),
                },
            }
        }
        Ok((positional, named))
    }

    pub(super) fn call_expr(
        &mut self,
        callee: &Expr,
        arguments: &[Argument],
        results: Option<usize>,
    ) -> Result<Val, Stop> {
        let callee = self.callee(callee)?;
        let (positional, named) = self.arguments(arguments)?;
        self.call(&callee, positional, named, results)
    }

    /// A call that is indexed. An op with optional results is asked for enough of them, and always gives a list.
    pub(super) fn call_for_result(&mut self, callee: &Expr, arguments: &[Argument], index: i64) -> Result<Val, Stop> {
        let callee = self.callee(callee)?;
        let (positional, named) = self.arguments(arguments)?;
        let declared = if let Val::Op(op) = &callee { self.library.op(*op) } else { None };
        let Some((_, op)) = declared.filter(|(_, op)| !op.has_variadic_results()) else {
            return self.call(&callee, positional, named, None);
        };
        let count = usize::try_from(index).map_or(op.results.len(), |index| op.required_results().max(index + 1));
        Ok(match self.call(&callee, positional, named, Some(count.max(1)))? {
            list @ Val::List(_) => list,
            one => Val::list([one]),
        })
    }

    pub fn call(
        &mut self,
        callee: &Val,
        positional: Vec<Val>,
        named: Named,
        results: Option<usize>,
    ) -> Result<Val, Stop> {
        match callee {
            Val::Op(op) => self.call_op(*op, positional, named, results),
            Val::Fn(key) => self.call_fn(*key, positional, named),
            Val::Builtin("opaque") => self.opaque(&positional, named),
            _ if !named.is_empty() => refuse!("{callee} takes no named arguments"),
            Val::Builtin(name) => self.builtin(name, &positional),
            Val::DType(dtype) => self.convert(*dtype, &positional),
            Val::Closure(closure) => self.call_graph(closure, &positional),
            _ => callee.expected("an op or a function"),
        }
    }

    /// `f32(x)` casts a tensor; `f32(values)` and `f32(values, shape)` make a constant.
    fn convert(&mut self, dtype: DType, arguments: &[Val]) -> Result<Val, Stop> {
        match arguments {
            [tensor] if tensor.is_tensor() && self.info(tensor)?.ty.dtype() == Some(dtype) => Ok(tensor.clone()),
            [tensor] if tensor.is_tensor() => {
                self.call_op("onnx.Cast".into(), vec![tensor.clone()], vec![("to".into(), Val::DType(dtype))], None)
            }
            [values, shape @ ..] if shape.len() <= 1 => {
                let mut array = Array::of(values)?;
                shape.iter().try_for_each(|shape| array.reshape(shape.sizes()?))?;
                self.array(&array, dtype)
            }
            _ => refuse!("`{dtype}(...)` takes a tensor, or values and perhaps their shape"),
        }
    }

    fn call_fn(&mut self, key: ItemKey, positional: Vec<Val>, named: Named) -> Result<Val, Stop> {
        let Ok(Item::Fn(function)) = self.library.parse(key) else { refuse!("the function `{}` has errors", key.name) };
        if positional.len() > function.params.len() {
            refuse!("`{}` takes {} arguments, not {}", key.name, function.params.len(), positional.len());
        }
        self.next_frame += 1;
        self.scoped(|this| {
            this.scope = Scope { item: key, frame: this.next_frame };
            let mut positional = positional.into_iter();
            for param in &function.params {
                let by_name =
                    || named.iter().rfind(|(name, _)| *name == param.name.name).map(|(_, value)| value.clone());
                let value = match (positional.next().or_else(by_name), &param.default) {
                    (Some(value), _) => value,
                    (None, Some(default)) => this.eval(default)?,
                    (None, None) if param.arity == Arity::Optional => Val::None,
                    (None, None) => refuse!("`{}` needs the argument `{}`", key.name, param.name.name),
                };
                this.define(param.name.name, value);
            }
            this.eval(&function.body)
        })
    }

    /// Adds a node. The value is a list unless the op has one result here and is not variadic in them.
    pub fn call_op(
        &mut self,
        name: Name,
        mut operands: Vec<Val>,
        named: Named,
        results: Option<usize>,
    ) -> Result<Val, Stop> {
        let Some((_, op)) = self.library.op(name) else {
            refuse!(OpError::Unsupported, "the op `{name}` is not defined, or has errors")
        };
        let mut attrs = vec![];
        for (label, value) in named {
            match op.operand(label) {
                Some((position, _)) => {
                    operands.resize(operands.len().max(position + 1), Val::None);
                    operands[position] = value;
                }
                None => attrs.push((label, value)),
            }
        }
        let mut node = self.node(name, attrs)?;
        for (position, operand) in operands.iter().enumerate() {
            let dtype = op.operand_at(position).and_then(|param| self.literal_dtype(op, param, operand, &operands));
            node.operands.push((*operand != Val::None).then(|| self.operand(operand.clone(), dtype)).transpose()?);
        }
        node.results = vec![Type::Unknown.into(); results.unwrap_or(0)];
        let (id, instance) = self.level().builder.add(node)?;
        if let (Form::Blocked(need), false) = (&instance.form, self.level().tolerant) {
            let Need::Values(positions) = need else { return Err(Stop::Blocked(need.clone())) };
            return self.need_elements(
                self.levels.len() - 1,
                positions.iter().filter_map(|&at| self.graph()[id].operands[at]),
            );
        }
        Ok(self.results(id, op.has_variadic_results()))
    }

    /// A list, unless the node has one result and its op is not `variadic` in them.
    fn results(&self, id: NodeId, variadic: bool) -> Val {
        match self.graph().results(id)[..] {
            [one] if !variadic => self.tensor(one),
            ref all => Val::list(all.iter().map(|&value| self.tensor(value))),
        }
    }

    /// A node with its attributes and captures. Of two values for one name, the later wins.
    fn node(&mut self, op: Name, named: Named) -> Result<Node, Stop> {
        let mut node = Node::new(op, Attrs::default(), vec![], vec![]);
        let last = named.into_iter().rev().unique_by(|(name, _)| *name).filter(|(_, value)| *value != Val::None);
        for (name, value) in last.sorted_by_key(|(name, _)| *name) {
            let known = if matches!(value, Val::Tensor { .. }) { self.info(&value)?.tensor().cloned() } else { None };
            node.attrs.set(name, known.map_or_else(|| value.attr(), |tensor| Val::Literal(tensor).attr())?);
            if let Val::Closure(closure) = &value {
                if closure.1.len() != closure.0.captures {
                    refuse!(OpError::Unsupported, "a graph that reads outer values cannot be moved to another node");
                }
                for captured in &closure.1 {
                    node.captures.push(self.operand(captured.clone(), None)?);
                }
            }
        }
        Ok(node)
    }

    /// The dtype that a number takes as this operand: the declared one, or its neighbour's.
    fn literal_dtype(&self, op: &OpItem, param: &Param, literal: &Val, operands: &[Val]) -> Option<DType> {
        if literal.is_tensor() || *literal == Val::None {
            return None;
        }
        if param.by_value {
            return matches!(Kind::of(param), Kind::Float | Kind::Floats).then_some(DType::F32);
        }
        let word_of = |param: &Param| param.ty.as_ref().and_then(|ty| ty.word());
        let word = word_of(param);
        if let Some(dtype) = word.and_then(|word| DType::from_name(&word)) {
            return Some(dtype);
        }
        let neighbours: Vec<(Option<Name>, DType)> = (operands.iter().enumerate())
            .filter_map(|(position, operand)| {
                let param = op.operand_at(position).filter(|param| !param.by_value)?;
                Some((word_of(param), self.info(operand).ok()?.ty.dtype()?))
            })
            .collect();
        let fits = |(other, dtype): &&(Option<Name>, DType)| {
            other.is_none_or(|other| DType::from_name(&other).is_none())
                && word.is_none_or(|word| {
                    crate::DTypeClass::named(&word).map_or(op.admits(word, *dtype), |class| class.contains(*dtype))
                })
                && Array::of(literal).is_ok_and(|array| dtype.is_float() || array.constant(*dtype).is_ok())
        };
        neighbours
            .iter()
            .find(|(other, _)| *other == word)
            .or_else(|| neighbours.iter().find(fits))
            .map(|(_, dtype)| *dtype)
    }

    /// `opaque(name, operands, result types, attributes..)`: a node of an op that no item declares.
    fn opaque(&mut self, positional: &[Val], named: Named) -> Result<Val, Stop> {
        let [name, operands, types] = positional else { refuse!("`opaque` takes a name, operands and result types") };
        let mut node = self.node(name.str()?.into(), named)?;
        if node.is_leaf() || self.library.op(node.op).is_some() {
            refuse!("`{}` is a declared op, and so is not opaque", node.op);
        }
        for operand in operands.items()? {
            node.operands.push((*operand != Val::None).then(|| self.operand(operand.clone(), None)).transpose()?);
        }
        let info = |ty: &Val| if let Val::Type(ty) = ty { Ok(Info::from(ty.clone())) } else { ty.expected("a type") };
        (node.results, node.effect) = (types.items()?.iter().map(info).try_collect()?, true);
        let id = self.graph_mut().push(node);
        Ok(self.results(id, false))
    }
}
