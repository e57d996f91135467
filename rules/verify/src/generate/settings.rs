//! Values for attributes, and for operands that are taken by value.

use itertools::Itertools;
use rulec_dsl::ast::Param;
use rulec_dsl::pattern::Meta;
use rulec_dsl::{Kind, Trait};
use rulec_ir::{Attr, Graph, Region, Type};

use super::call::Call;
use super::family::{Family, counts_new_axes};
use super::want::Want;
use super::windows::window_values;
use super::{BOUND, Generator, LimitKind};

/// For each of `count` parameters, the graph that gives it back.
fn projections(count: usize) -> Attr {
    let projection = |chosen: usize| {
        let mut graph = Graph::default();
        let parameters = (0..count).map(|_| graph.add_input("", Type::Unknown.into())).collect_vec();
        graph.add_output("", parameters[chosen]);
        Attr::Region(Region { graph: graph.into(), captures: 0 })
    };
    Attr::List((0..count).map(projection).collect())
}

/// Contractions with each kind of label: a batch, a sum, rows, columns, a diagonal and one that only one side has.
const EQUATIONS: [&str; 10] = [
    "ab,bc->ac",
    "ab,cb->ca",
    "a,a->",
    "a,b->ba",
    "ab,ab->a",
    "abc,cd->adb",
    "abc,adc->dab",
    "aa,ab->b",
    "ab,bc->c",
    "...mk,...kn->...mn",
];

impl Generator<'_> {
    /// Whether a full walk over this setting is sure to meet its default.
    pub(super) fn covers_default(&self, call: &Call, param: &Param) -> bool {
        let name = param.name.name;
        let is_open = Kind::of(param) == Kind::Float && !param.by_value && self.is_on_floats(call);
        is_open
            || call.is_flag(name)
            || Kind::of(param) == Kind::Axis
            || call.is(Family::Permuting) && name == "perm"
            || call.is(Family::Convolving) && name == "group"
            || call.is(Family::Slicing) && matches!(name.as_str(), "axes" | "steps")
            || window_values(call, &name).is_some()
            || call.is(Family::Contracting) && Kind::of(param) == Kind::Ints
    }

    /// Whether a full walk leaves out an optional setting. `meta` is its pattern, if the rule names it.
    pub(super) fn is_left_at_default(&mut self, call: &Call, param: &Param, meta: Option<&Meta>) -> bool {
        let name = param.name.name;
        // It can only say what the weights do.
        if call.is(Family::Convolving) && name == "kernel_shape" {
            return true;
        }
        let is_left = match Kind::of(param) {
            Kind::Axis => false,
            _ if call.is(Family::Contracting) => false,
            _ if self.walk.is_narrow && meta.is_none() && !param.by_value => true,
            Kind::Float => self.is_only_handed_back(call, param, meta),
            Kind::Ints if call.is(Family::Convolving) && window_values(call, &name).is_none() => meta.is_none(),
            _ => false,
        };
        if is_left {
            self.note_limit(LimitKind::Default, || format!("`{name}` at its default"));
        }
        is_left
    }

    pub(super) fn integer(&mut self) -> Option<i64> {
        let plain = [(0, 8), (1, 8), (2, 6), (3, 3), (-1, 3), (4, 1), (-2, 1)];
        let own = self.problem.vocabulary.integers.iter().filter(|own| **own <= 1024).map(|&own| (own, 1));
        let aimed = self.aimed_sizes.iter().filter(|(size, _)| *size <= 1024).map(|&(size, _)| (size as i64, 2));
        self.choices.weighted("integer", plain.into_iter().chain(own).chain(aimed))
    }

    fn float(&mut self, name: &str) -> Option<f64> {
        let plain =
            [(1.0, 4), (0.5, 4), (2.0, 4), (0.3, 4), (1e-3, 2), (0.0, 2), (-1.5, u32::from(name != "epsilon") * 3)];
        let own = self.problem.vocabulary.numbers.iter().map(|&own| (own, 2));
        self.choices.weighted("float", plain.into_iter().chain(own)).map(|value| f64::from(value as f32))
    }

    /// A list in the form of `meta`, whose open items come from `draw`.
    pub(super) fn list_like(&mut self, meta: &Meta, draw: impl Fn(&mut Self) -> Option<Attr>) -> Option<Attr> {
        let Meta::List(items, run) = meta else { return self.settled(meta) };
        let mut all = vec![];
        for (at, item) in items.iter().enumerate() {
            match self.settled(item) {
                Some(Attr::List(inner)) if *run == Some(at) => all.extend(inner.iter().cloned()),
                Some(one) => all.push(one),
                None => {
                    let count = if *run == Some(at) { self.choices.any("run", 0..=BOUND)? } else { 1 };
                    all.extend((0..count).map(|_| draw(self)).collect::<Option<Vec<_>>>()?);
                }
            }
        }
        Some(Attr::List(all.into()))
    }

    pub(super) fn setting(&mut self, call: &Call, param: &Param, meta: &Meta, result: &Want) -> Option<Attr> {
        let (name, kind) = (param.name.name.as_str(), Kind::of(param));
        if call.is(Family::Contracting) && kind == Kind::Ints {
            return self.contracted_axes(call, name).map(Attr::ints);
        }
        // A full walk takes every list of axes, and the matcher picks those in this form.
        if matches!(meta, Meta::List(..)) && !(self.choices.exhausts() && kind == Kind::Axes) {
            self.unbounded()?;
            let item = |this: &mut Self| match kind {
                Kind::Floats => this.float(name).map(Attr::float),
                _ => this.integer().map(Attr::int),
            };
            return self.list_like(meta, item);
        }
        let shape = self.operand_shape(call, 0).unwrap_or_default();
        // The axes of these count in the first operand. Those of other ops may count in another.
        let is_plain = call.op.has_trait(Trait::Movement)
            || call.op.has_trait(Trait::Reduction)
            || call.op.operands.len() == 1
            || matches!(call.family(), Family::Padding | Family::Normalizing);
        let rank = if self.choices.exhausts() && !is_plain { self.walk.rank } else { shape.len() };
        Some(match kind {
            Kind::Bool => Attr::Bool(self.choices.flag("flag", 50)),
            Kind::Int if call.is_flag(param.name.name) => {
                self.scope(|| format!("`{name}` 0 or 1"));
                Attr::int(self.choices.weighted("flag", [(0, 8), (1, 8), (2, u32::from(!self.choices.exhausts()))])?)
            }
            Kind::Int if call.is(Family::Reshaping) => {
                Attr::int(self.choices.any("axis", -(rank as i64)..=rank as i64)?)
            }
            Kind::Int if matches!(name, "group" | "groups") && call.param("strides").is_some() => {
                self.scope(|| "groups that divide the channels".into());
                let channels = shape.get(1).copied().unwrap_or(1).max(1) as i64;
                Attr::int(self.choices.any("group", (1..=channels).filter(|group| channels % group == 0))?)
            }
            Kind::Int if name == "axis" && !self.choices.exhausts() && self.choices.flag("an axis", 90) => {
                Attr::int(self.choices.any("axis", (0..rank as i64).chain([-1]))?)
            }
            Kind::Axis => Attr::int(self.choices.any("axis", 0..(rank + usize::from(counts_new_axes(param))) as i64)?),
            Kind::Ints if call.is(Family::Permuting) => Attr::ints(self.axes(call, param, &shape, rank, result)?),
            Kind::Axes => Attr::ints(self.axes(call, param, &shape, rank, result)?),
            Kind::DType => {
                let decides = call.op.results.first().is_some_and(|(ty, _)| ty.word() == Some(param.name.name));
                Attr::DType(self.dtype_setting(&if decides { result.clone() } else { Want::any() })?)
            }
            Kind::Str if name == "equation" => {
                self.unbounded()?;
                Attr::Str(self.choices.any("equation", EQUATIONS)?.into())
            }
            Kind::Str => {
                let own = call.declared.strings(self.problem.library, call.key);
                let strings = own.iter().chain(&self.problem.vocabulary.strings).unique().collect_vec();
                self.scope(|| format!("`{name}` {}", strings.iter().map(|text| format!("{text:?}")).join(" or ")));
                Attr::Str(self.choices.any("string", strings)?.as_str().into())
            }
            Kind::Ints | Kind::Dims => Attr::ints(self.sizes(call, param, &shape, result)?),
            Kind::Float if self.choices.exhausts() && !param.by_value => self.open_float(call, param, meta)?,
            Kind::Tensor if self.choices.exhausts() => self.open_tensor(call, meta, result)?,
            Kind::Int | Kind::Dim if self.choices.exhausts() => {
                let most = self.walk.rank.max(BOUND) as i64 + 1;
                self.limit(|| format!("`{name}` from -{most} to {most}"));
                Attr::int(self.choices.any("integer", -most..=most)?)
            }
            _ => {
                self.unbounded()?;
                match kind {
                    Kind::Any if name == "functions" => projections(call.operands.len()),
                    Kind::Dim if self.choices.flag("own size", 70) => {
                        Attr::int(self.choices.any("own size", shape.iter().map(|&size| size as i64).chain([1]))?)
                    }
                    Kind::Int | Kind::Dim | Kind::Any => Attr::int(self.integer()?),
                    Kind::Float => Attr::float(self.float(name)?),
                    Kind::Floats => {
                        Attr::List(shape.iter().map(|_| self.float(name).map(Attr::float)).collect::<Option<_>>()?)
                    }
                    Kind::Tensor => {
                        let dtype = self.choose_dtype(result, 10)?;
                        Attr::Tensor(self.constant(dtype, &[1])?)
                    }
                    _ => return None,
                }
            }
        })
    }

    /// The summed axis of one operand, or its batch axes.
    fn contracted_axes(&mut self, call: &Call, name: &str) -> Option<Vec<usize>> {
        self.limit(|| "products that sum over one axis, with their batch axes in front".into());
        let (a, b) = (self.operand_shape(call, 0)?, self.operand_shape(call, 1)?);
        let summed = |name: &str| usize::try_from(call.settings.get(name)?.as_list()?.first()?.as_int()?).ok();
        let later_first = |axes: Vec<usize>| axes.into_iter().rev().zip([8].into_iter().chain(std::iter::repeat(2)));
        Some(match name {
            "sum_a" => vec![self.choices.weighted("axis", later_first((0..a.len()).collect()))?],
            "sum_b" => {
                let depth = *a.get(summed("sum_a")?)?;
                vec![self.choices.weighted("axis", later_first(b.iter().positions(|&size| size == depth).collect()))?]
            }
            _ if let Some(count) = call.length("batch_a").or(call.length("batch_b")) => (0..count).collect(),
            _ => {
                let shared = a.iter().zip(&b).take_while(|(m, n)| m == n).count();
                let most = shared.min(summed("sum_a")?).min(summed("sum_b")?);
                (0..self.choices.weighted("batch", later_first((0..=most).collect()))?).collect()
            }
        })
    }

    fn axes(&mut self, call: &Call, param: &Param, shape: &[usize], rank: usize, result: &Want) -> Option<Vec<usize>> {
        let (name, adds) = (param.name.name, counts_new_axes(param));
        let drops = call.is(Family::Reshaping) && !adds;
        let mut free: Vec<usize> = (0..rank).filter(|&axis| !drops || shape[axis] == 1).collect();
        let exhausts = self.choices.exhausts();
        let weights = (0..).zip([1, 10, 5, 2].into_iter().chain(std::iter::repeat(1)));
        let count = match call.length("starts").or(call.length("pads").map(|length| length / 2)) {
            _ if name == "perm" => rank,
            Some(count) => count,
            None if adds => {
                let room = if exhausts { self.walk.rank } else { self.theme.rank.max(4) + 1 }.checked_sub(rank)?;
                let wanted = result.demanded.as_ref().and_then(|sizes| sizes.len().checked_sub(rank));
                let count = wanted.or_else(|| self.choices.weighted("count", weights.take(room + 1)))?;
                free.extend(rank..rank + count);
                count
            }
            None => self.choices.weighted("count", weights.take(free.len() + 1))?,
        };
        if name != "perm" {
            self.limit(|| "lists of axes without repeats".into());
        }
        if name != "perm" && self.choices.sometimes("last axes", 25) {
            return Some(free.split_off(free.len().checked_sub(count)?));
        }
        // A rule that looks at a few axes of a long permutation is tried on one that differs in a few others.
        if name == "perm" && rank > 3 && self.choices.sometimes("near identity", 50) {
            if self.choices.flag("last two", 50) {
                free.swap(rank - 2, rank - 1);
            }
            let [a, b] = [self.choices.any("swapped", 0..rank)?, self.choices.any("swapped", 0..rank)?];
            free.swap(a, b);
            return Some(free);
        }
        (0..count).map(|_| Some(free.remove(self.choices.any("axis", 0..free.len())?))).collect()
    }
}
