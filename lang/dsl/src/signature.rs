//! Binds an op's parameters to the operands and attributes of one call.

use itertools::Itertools;
use rulec_ir::{Attr, Dim, Fact, Info, Name, Type, refuse};

use crate::ast::{Arity, Definition, Expr, ExprKind, OpItem, Param, Statement, TypeExpr};
use crate::failure::{Need, Stop};
use crate::instance::{Call, Instance, Setting};
use crate::interp::{Interpreter, Val};
use crate::kind::{DTypeClass, Kind, elements};

impl Interpreter<'_> {
    /// Makes the body's inputs, binds every parameter and type variable, and fills in the settings.
    pub(crate) fn bind_call(&mut self, op: &OpItem, call: &Call, instance: &mut Instance) -> Result<(), Stop> {
        check_names(op, call)?;
        let operands: Vec<Val> =
            call.operands.iter().map(|info| info.clone().map_or(Val::None, |info| self.input(info))).collect();
        let captures: Vec<Val> = call.captures.iter().map(|info| self.input(info.clone())).collect();
        // A data-dependent size may also come in as an attribute, and must keep its identity.
        call.attrs.iter().flat_map(|(_, attr)| sizes_in(attr)).for_each(|dim| self.graph_mut().reserve_symbols(dim));
        instance.first_fresh = self.graph().fresh_symbols;
        self.define("outputs".into(), call.results.map_or(Val::None, Val::from));

        let mut untyped = false;
        for (position, param) in op.operands.iter().enumerate().filter(|(_, param)| !param.by_value) {
            let given = if param.arity == Arity::Variadic { position..operands.len() } else { position..position + 1 };
            let infos = given.clone().filter_map(|position| call.operands.get(position)?.as_ref());
            for (info, ty) in infos.cartesian_product(&param.ty) {
                match self.bind_type(op, ty, &info.ty, &format!("`{}` of `{}`", param.name.name, call.op)) {
                    Err(Stop::Blocked(_)) => untyped = true,
                    other => other?,
                }
            }
            let value = match param.arity {
                Arity::Variadic => Val::list(operands.get(given).unwrap_or_default().iter().cloned()),
                _ => operands.get(position).cloned().unwrap_or(Val::None),
            };
            self.define(param.name.name, value);
        }

        // Attributes come first where they can, so that a result's declared dtype is known even if the body is blocked.
        let mut given = vec![];
        let mut captures = captures.into_iter();
        for (name, attr) in call.attrs.iter() {
            let param = op.attr(name).expect("the names were checked");
            let Some(attr) = Kind::of(param).coerce(attr) else {
                refuse!("`{name}` of `{}` must be {}, not {}", call.op, Kind::of(param).describe(), Val::from(attr));
            };
            let attr = round_to_f32(attr);
            let value = match &attr {
                Attr::Region(region) => Val::closure(region.clone(), captures.by_ref().take(region.captures).collect()),
                other => other.into(),
            };
            self.define(name, value);
            given.push((name, attr));
        }
        let mut unknown = vec![];
        for (position, param) in op.operands.iter().enumerate().filter(|(_, param)| param.by_value) {
            let Some(Some(info)) = call.operands.get(position) else { continue };
            match operand_value(call, param, info)? {
                Some(attr) => {
                    self.define(param.name.name, (&attr).into());
                    given.push((param.name.name, attr));
                }
                None => unknown.push(call.operands[..position].iter().flatten().count()),
            }
        }
        match (untyped, unknown.is_empty()) {
            (true, _) => return Err(Stop::Blocked(Need::Types)),
            (_, false) => return Err(Stop::Blocked(Need::Values(unknown))),
            _ => {}
        }
        let given =
            |param: &Param| given.iter().find(|(name, _)| *name == param.name.name).map(|(_, attr)| attr.clone());
        // A default may read a later parameter, so one that fails is tried again after the others.
        let mut waiting = vec![];
        for (position, param) in op.valued_params().enumerate() {
            match self.settle(call, param, given(param)) {
                Err(Stop::Failed(_)) if given(param).is_none() => waiting.push((position, param)),
                setting => instance.settings.push(setting?),
            }
        }
        for (position, param) in waiting {
            instance.settings.insert(position, self.settle(call, param, None)?);
        }
        Ok(())
    }

    /// For a call that is blocked: fails now if a `require` that opens the body will, whatever a run brings.
    pub(crate) fn check_options(&mut self, op: &OpItem) -> Result<(), Stop> {
        let Definition::Body(Expr { kind: ExprKind::Block(lines, _), .. }) = &op.definition else { return Ok(()) };
        for param in &op.attrs {
            if self.lookup(param.name.name).is_none()
                && let Ok(default) = param.default.as_ref().map_or(Ok(Val::None), |default| self.eval(default))
            {
                self.define(param.name.name, default);
            }
        }
        // An axis has not been counted from the start yet.
        let is_open = |param: &&Param| {
            self.lookup(param.name.name).is_none() || param.ty.as_ref().and_then(TypeExpr::argument).is_some()
        };
        let open: Vec<Name> =
            op.operands.iter().chain(&op.attrs).filter(is_open).map(|param| param.name.name).collect();
        for line in lines.iter().take_while(|line| matches!(line, Statement::Require(..))) {
            if !line.expr().names().iter().any(|name| open.contains(name))
                && self.eval(line.expr()) == Ok(Val::Bool(false))
            {
                self.execute(line)?;
            }
        }
        Ok(())
    }

    fn settle(&mut self, call: &Call, param: &Param, given: Option<Attr>) -> Result<Setting, Stop> {
        let (name, kind) = (param.name.name, Kind::of(param));
        let default = match param.default.as_ref().map(|default| self.eval(default)) {
            None | Some(Ok(Val::None)) => None,
            Some(Ok(value)) => match kind.coerce(&value.attr()?) {
                None => refuse!("the default of `{name}` of `{}` is not {}", call.op, kind.describe()),
                default if param.by_value => default,
                default => default.map(round_to_f32),
            },
            Some(Err(_)) if given.is_some() => None,
            Some(Err(stop)) => return Err(stop),
        };
        let mut value = given.or_else(|| default.clone());
        if matches!(value, Some(Attr::Region(_))) {
            return Ok(Setting { name, value, is_default: false, rank: None });
        }
        self.define(name, value.as_ref().map_or(Val::None, Val::from));
        let fixed = matches!(kind.item().unwrap_or(kind), Kind::Int | Kind::Axis);
        if fixed && value.as_ref().is_some_and(|attr| attr.any_dim(&|dim| dim.as_int().is_none())) {
            return Err(Stop::Blocked(Need::Sizes));
        }
        let rank = match (param.ty.as_ref().and_then(TypeExpr::argument), &value) {
            (Some(rank), Some(_)) => Some(self.eval(rank)?.int()?),
            _ => None,
        };
        let mut is_default = value == default;
        if let (Some(rank), Some(axes)) = (rank, &value) {
            let Some(counted) = count_from_start(axes, rank) else {
                refuse!("`{name}` of `{}` is {}, which does not fit rank {rank}", call.op, Val::from(axes));
            };
            is_default = default.and_then(|default| count_from_start(&default, rank)).as_ref() == Some(&counted);
            self.define(name, (&counted).into());
            value = Some(counted);
        }
        Ok(Setting { name, value, is_default, rank })
    }

    /// Matches a type against its annotation: new names are bound, and the others must agree.
    pub(crate) fn bind_type(
        &mut self,
        op: &OpItem,
        declared: &TypeExpr,
        actual: &Type,
        what: &str,
    ) -> Result<(), Stop> {
        let mismatch = |wanted: String| -> Result<(), Stop> { refuse!("{what} must {wanted}, but is {actual}") };
        if let Some((container, inner)) = &declared.container {
            return match (container.as_str(), actual) {
                ("sequence", Type::Sequence(item))
                | ("optional", Type::Optional(item))
                | ("resource", Type::Resource(item)) => self.bind_type(op, inner, item, what),
                (_, Type::Unknown) if inner.word().is_some_and(|word| word == "any") => Ok(()),
                (_, Type::Unknown) => Err(Stop::Blocked(Need::Types)),
                _ => mismatch(format!("be a {container}")),
            };
        }
        if declared.shape.is_none() && declared.word().is_some_and(|word| word == "any") {
            return Ok(());
        }
        let dtype = match actual {
            Type::Unknown => return Err(Stop::Blocked(Need::Types)),
            Type::Tensor(tensor) => tensor.dtype,
            Type::Unranked(dtype) => *dtype,
            _ => return mismatch("be a tensor".into()),
        };
        match (&declared.head, declared.head.as_ref().and_then(Expr::as_name)) {
            (None, _) => {}
            (_, Some(word)) if self.lookup(word).is_none() => match DTypeClass::named(&word) {
                Some(class) if class.contains(dtype) => {}
                Some(_) => mismatch(format!("be {word}"))?,
                None if op.admits(word, dtype) => self.define(word, Val::DType(dtype)),
                None => {
                    let classes =
                        op.bounds.iter().filter(|(name, _)| name.name == word).flat_map(|(_, classes)| classes);
                    mismatch(format!("be {}", classes.map(|class| class.name).join(" or ")))?;
                }
            },
            (Some(head), _) => match self.eval(head)? {
                Val::DType(wanted) if wanted != dtype => mismatch(format!("be {wanted}"))?,
                _ => {}
            },
        }
        let Some(extents) = &declared.shape else { return Ok(()) };
        let Type::Tensor(tensor) = actual else { return Err(Stop::Blocked(Need::Types)) };
        let runs = extents.iter().filter(|extent| matches!(extent.kind, ExprKind::Spread(_))).count();
        let singles = extents.len() - runs;
        if tensor.rank() < singles || (runs == 0 && tensor.rank() != singles) {
            return mismatch(format!("have rank {singles}{}", if runs > 0 { " or more" } else { "" }));
        }
        let mut rest = &tensor.shape[..];
        for extent in extents {
            let (inner, is_run) =
                if let ExprKind::Spread(inner) = &extent.kind { (&**inner, true) } else { (extent, false) };
            let unbound = inner.as_name().filter(|&name| self.lookup(name).is_none());
            let wanted: Option<Vec<Dim>> = match &inner.kind {
                ExprKind::Wildcard | ExprKind::Fresh => None,
                _ if unbound.is_some() => None,
                _ if is_run => Some(self.eval(inner)?.dims()?),
                _ => Some(vec![self.eval(inner)?.dim()?]),
            };
            let length = match &wanted {
                Some(wanted) if runs > 1 => wanted.len(),
                _ if is_run => tensor.rank() - singles,
                _ => 1,
            };
            let (dims, after) = rest.split_at(length.min(rest.len()));
            rest = after;
            if let Some(name) = unbound {
                let mut sizes = dims.iter().cloned().map(Val::Int);
                self.define(name, if is_run { Val::list(sizes) } else { sizes.next().expect("the rank was checked") });
            }
            if let Some(wanted) = wanted {
                let facts = &mut self.graph_mut().facts;
                let equal = |(a, b): (&Dim, &Dim)| facts.assume(&Fact::Equal(a.clone(), b.clone())).is_ok();
                if wanted.len() != dims.len() || !dims.iter().zip(&wanted).all(equal) {
                    let (wanted, found) = (wanted.iter().join(", "), dims.iter().join(", "));
                    return mismatch(format!("have {wanted} where it has {found}"));
                }
            }
        }
        Ok(())
    }
}

fn check_names(op: &OpItem, call: &Call) -> Result<(), Stop> {
    if !call.operands.is_empty() && op.operand_at(call.operands.len() - 1).is_none() {
        refuse!("`{}` takes at most {} operands, not {}", call.op, op.operands.len(), call.operands.len());
    }
    for (position, param) in op.operands.iter().enumerate() {
        let missing = match param.arity {
            Arity::Variadic => call.operands.iter().skip(position).any(Option::is_none),
            _ => param.is_required() && !matches!(call.operands.get(position), Some(Some(_))),
        };
        if missing {
            refuse!("`{}` needs the operand `{}`", call.op, param.name.name);
        }
    }
    if let Some((name, _)) = call.attrs.iter().find(|(name, _)| op.attr(*name).is_none()) {
        refuse!("`{}` has no attribute `{name}`", call.op);
    }
    match op.attrs.iter().find(|param| param.is_required() && call.attrs.get(&param.name.name).is_none()) {
        Some(param) => refuse!("`{}` needs the attribute `{}`", call.op, param.name.name),
        None => Ok(()),
    }
}

/// `None` if the elements are not known yet.
fn operand_value(call: &Call, param: &Param, info: &Info) -> Result<Option<Attr>, Stop> {
    let (kind, Some(mut items)) = (Kind::of(param), elements(info)) else { return Ok(None) };
    let attr = if kind.item().is_none() && items.len() == 1 { items.remove(0) } else { Attr::List(items.into()) };
    match kind.coerce(&attr) {
        None => refuse!("`{}` of `{}` must be {}, but is {}", param.name.name, call.op, kind.describe(), info.ty),
        value => Ok(value),
    }
}

/// Model files hold float attributes in 32 bits, so a default or a pattern equals them only at that width.
fn round_to_f32(attr: Attr) -> Attr {
    match attr {
        Attr::Float(bits) => Attr::float(f64::from(f64::from_bits(bits) as f32)),
        Attr::List(items) => Attr::List(items.iter().cloned().map(round_to_f32).collect()),
        other => other,
    }
}

fn count_from_start(axes: &Attr, rank: i64) -> Option<Attr> {
    match axes {
        Attr::List(items) => {
            items.iter().map(|axis| count_from_start(axis, rank)).collect::<Option<_>>().map(Attr::List)
        }
        _ => axes.as_int().filter(|axis| (-rank..rank).contains(axis)).map(|axis| Attr::int(axis.rem_euclid(rank))),
    }
}

fn sizes_in(attr: &Attr) -> Vec<&Dim> {
    match attr {
        Attr::Int(dim) => vec![dim],
        Attr::List(items) => items.iter().flat_map(sizes_in).collect(),
        _ => vec![],
    }
}
