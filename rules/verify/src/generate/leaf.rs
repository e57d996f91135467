//! Inputs and constants, with their dtypes and shapes.

use fastrand::Rng;
use rulec_dsl::Var;
use rulec_dsl::pattern::{Meta, Number, Pattern};
use rulec_ir::{Attr, Core, DType, Dim, Info, Input, Known, Node, Tensor, TensorType, Value};

use super::want::{Outline, Want};
use super::{Aim, Generator, Theme};
use crate::values::{Flavour, filled};

/// The dtypes that a proof covers.
pub const ORDINARY: [DType; 13] = {
    use DType::*;
    [F32, F64, I32, I64, F16, BF16, Bool, U8, I8, I16, U16, U32, U64]
};

/// Which sizes are symbols: a bit for each remainder by 8. A 1 mostly stays, as it may be what broadcasts.
const MOST_SYMBOLS: u8 = 0b1110_1101;
const SOME_SYMBOLS: [u8; 7] =
    [0b0000_0100, 0b0000_1000, 0b0001_0100, 0b0001_1000, 0b1111_1101, 0b0000_0010, 0b1111_1111];

impl<'a> Generator<'a> {
    pub(super) fn choose_theme(&mut self) -> Option<()> {
        let vocabulary = &self.problem.vocabulary;
        let looks_at_sizes = vocabulary.has_any(&["proven", "is_fixed", "constant", "known"]);
        let of_sizes = vocabulary.has_any(&["known"]) && self.choices.flag("of sizes", 20);
        let aim = self.walk.aim;
        let usual =
            if self.aimed_sizes.is_empty() { vec![(1, 1), (2, 6), (3, 3), (4, 2)] } else { self.aimed_sizes.clone() };
        let is_symbolic = aim == Aim::Symbols || self.choices.flag("symbolic", if looks_at_sizes { 35 } else { 10 });
        let symbols = match aim {
            _ if !is_symbolic && !of_sizes => 0,
            Aim::Symbols => self.choices.any("symbols", SOME_SYMBOLS)?,
            _ => MOST_SYMBOLS,
        };
        let is_small = matches!(aim, Aim::Deep | Aim::Long);
        self.theme = Theme {
            dtype: self.choices.weighted("dtype", self.dtypes(&Want::any()))?,
            rank: self.choices.weighted("rank", aim.ranks(vocabulary))?,
            sizes: [self.choices.weighted("size", usual)?, self.choices.any("size", 1..if is_small { 3 } else { 5 })?],
            uniform: aim != Aim::Long && self.choices.flag("uniform", if aim == Aim::Deep { 60 } else { 35 }),
            hollow: aim == Aim::Plain && self.choices.flag("hollow", 15),
            symbols,
            of_sizes,
        };
        Some(())
    }

    /// The dtypes that would do, with their weights.
    fn dtypes(&self, want: &Want) -> Vec<(DType, u32)> {
        let ordinary = ORDINARY.into_iter().zip(match self.walk.aim {
            Aim::Long => [30, 2, 8, 8, 16, 6, 10, 14, 14, 6, 4, 1, 1],
            _ => [60, 16, 14, 10, 12, 4, 6, 6, 6, 2, 2, 2, 2],
        });
        let rare = !self.choices.exhausts()
            && (want.only_stored && self.problem.is_exact() || !ORDINARY.iter().any(|dtype| want.admits(*dtype)));
        let others = DType::ALL.iter().filter(|dtype| rare && !ORDINARY.contains(dtype) && !dtype.is_complex());
        ordinary.chain(others.map(|dtype| (*dtype, 1))).filter(|(dtype, _)| want.admits(*dtype)).collect()
    }

    pub(super) fn choose_dtype(&mut self, want: &Want, percent_unlike: u32) -> Option<DType> {
        let options = self.dtypes(want);
        let usual = if self.theme.of_sizes { DType::I64 } else { self.theme.dtype };
        match self.choices.exhausts() {
            true if let Some(one) = self.walk.dtype => {
                options.iter().find(|(dtype, _)| *dtype == one).or(options.first()).map(|(dtype, _)| *dtype)
            }
            false
                if options.iter().any(|(dtype, _)| *dtype == usual)
                    && !self.choices.flag("own dtype", percent_unlike) =>
            {
                Some(usual)
            }
            _ => self.choices.weighted("dtype", options),
        }
    }

    /// A dtype that a setting names is often an unusual one, such as the target of a cast.
    pub(super) fn dtype_setting(&mut self, want: &Want) -> Option<DType> {
        match self.choices.sometimes("unusual", 25) {
            true => self.choices.any("unusual dtype", self.dtypes(want).into_iter().map(|(dtype, _)| dtype)),
            false => self.choose_dtype(want, 60),
        }
    }

    pub(super) fn size(&mut self) -> Option<usize> {
        if self.choices.exhausts() {
            return self.choices.any("size", self.walk.each_size());
        }
        let [usual, other] = self.theme.sizes;
        if !self.aimed_sizes.is_empty() {
            // Another of the aimed sizes is as likely as one of the small ones, except that two long axes are too much.
            let (count, weight) = (self.aimed_sizes.len() as u32, if self.theme.uniform { 40 } else { 5 });
            let others = self.aimed_sizes.iter().map(|&(size, _)| (size, u32::from(self.walk.aim != Aim::Long) * 2));
            let options = [(1, 3 * count), (2, 3 * count), (other, count), (usual, weight * count)];
            return self.choices.weighted("size", options.into_iter().chain(others));
        }
        let weight = if self.theme.uniform { 400 } else { 16 };
        let empty = if self.theme.hollow { (54 + weight) / 5 } else { 1 };
        let options = [(1, 16), (2, 12), (3, 12), (usual, weight), (other, 8), (4, 4), (0, empty), (6, 1), (5, 1)];
        let own = self.problem.vocabulary.integers.iter().filter(|size| (5..=1024).contains(*size));
        self.choices.weighted("size", options.into_iter().chain(own.map(|&size| (size as usize, 2))))
    }

    pub(super) fn rank(&mut self) -> Option<usize> {
        match self.choices.exhausts() {
            true => self.choices.any("rank", 0..=self.walk.rank),
            false if self.choices.flag("own rank", 25) => self.choices.any("rank", 0..=self.theme.rank.max(4)),
            false => Some(self.theme.rank),
        }
    }

    /// `percent_scalar` applies where the shape is free to broadcast.
    pub(super) fn choose_shape(&mut self, want: &Want, percent_scalar: u32) -> Option<Vec<usize>> {
        let free = want.demanded.is_none();
        let mut sizes: Outline = match want.shape() {
            _ if self.choices.exhausts() && !free => want.demanded.clone()?,
            _ if self.choices.exhausts() => vec![None; self.rank()?],
            _ if free && self.theme.of_sizes && !self.choices.flag("no size", 10) => vec![Some(1)],
            hint if free && (want.broadcasts || hint.is_none()) && self.choices.flag("scalar", percent_scalar) => {
                vec![]
            }
            Some(hint) if !self.choices.flag("unlike", 6) => hint,
            _ if !free => want.demanded.clone()?,
            _ => vec![None; self.rank()?],
        };
        if free && want.broadcasts && self.choices.sometimes("broadcast", 50) {
            if self.choices.flag("wider", 12) && sizes.len() < self.theme.rank.max(4) {
                sizes.insert(0, None);
            }
            for size in &mut sizes {
                *size =
                    self.choices.weighted("axis", [(Some(1), 5), (*size, 4), (None, u32::from(*size == Some(1)))])?;
            }
            if self.choices.flag("shorter", 50) {
                sizes.drain(..self.choices.any("dropped", 0..=sizes.len())?);
            }
        }
        if self.walk.aim == Aim::Long {
            self.lengthen_one_axis(&mut sizes)?;
        }
        let rank = sizes.len();
        let size = |(axis, size): (usize, Option<usize>)| match size {
            None if self.choices.exhausts() => {
                let sizes = self.walk.each_size();
                self.choices.any("size", sizes.filter(|&size| want.allows_size(rank, axis, size)))
            }
            _ => size.or_else(|| self.size()),
        };
        let shape: Vec<usize> = sizes.into_iter().enumerate().map(size).collect::<Option<_>>()?;
        if Tensor::count(&shape).is_none_or(|count| count > self.walk.aim.most_elements()) {
            self.is_too_large = true;
            return self.unbounded().and(None);
        }
        Some(shape)
    }

    /// Fills in the open sizes so that the shape has one long axis. A second would use up the work of many instances.
    fn lengthen_one_axis(&mut self, sizes: &mut Outline) -> Option<()> {
        let long = self.theme.sizes[0];
        let open: Vec<usize> = (0..sizes.len()).filter(|&axis| sizes[axis].is_none()).collect();
        let is_wanted = sizes.iter().flatten().all(|&size| size < long) && !self.choices.flag("short", 10);
        let chosen = if is_wanted { self.choices.any("long axis", open.iter().copied()) } else { None };
        for axis in open {
            sizes[axis] =
                Some(if chosen == Some(axis) { long } else { self.choices.weighted("size", [(1, 2), (2, 1)])? });
        }
        Some(())
    }

    fn input(&mut self, dtype: DType, shape: &[usize], constant: bool) -> Value {
        let ty = TensorType::new(dtype, shape.iter().map(|&size| size.into())).into();
        self.builder.graph.add_input("", Info { ty, constant, known: Known::Nothing })
    }

    /// The sizes of a new input, which are no constant once they are symbols.
    pub(super) fn computed_sizes(&mut self, sizes: &[usize]) -> Option<Value> {
        Tensor::count(sizes).filter(|&count| count <= self.walk.aim.most_elements())?;
        self.input(DType::F32, sizes, false);
        let values = sizes.iter().map(|&size| size.into()).collect();
        let (op, attrs) = Core::Dims { values, shape: vec![sizes.len()] }.encode();
        Some(self.add(Node::new(op, attrs, vec![], vec![]))?.0.result(0))
    }

    pub(super) fn leaf(&mut self, want: &Want) -> Option<Value> {
        let dtype = self.choose_dtype(want, 15)?;
        let shape = self.choose_shape(want, if want.constant { 30 } else { 4 })?;
        if want.is_size {
            let size = self.size()?;
            return Some(self.builder.graph.add_constant(filled(dtype, &shape, size as f64)?));
        }
        if self.choices.exhausts() {
            if want.constant && self.problem.sees_open_constants {
                self.unbounded()?;
            }
            return Some(self.input(dtype, &shape, want.constant));
        }
        if let (true, DType::I64, [length @ ..=4]) = (self.theme.of_sizes && !want.constant, dtype, &shape[..]) {
            let sizes = (0..*length).map(|_| self.size()).collect::<Option<Vec<_>>>()?;
            return self.computed_sizes(&sizes);
        }
        let percent = if self.theme.of_sizes { 80 } else { 6 };
        if !want.constant && !self.choices.flag("constant", percent) {
            return Some(self.input(dtype, &shape, false));
        }
        let tensor = self.constant(dtype, &shape)?;
        Some(self.builder.graph.add_constant(tensor))
    }

    /// A tensor whose elements the rule reads, so that a full walk cannot leave them open. A leaf is a small integer.
    pub(super) fn spelled_out(&mut self, var: Var, pattern: &'a Pattern, want: &Want) -> Option<Value> {
        if *pattern != Pattern::Any {
            let value = self.pattern(pattern, want)?;
            let info = &self.builder.graph[value];
            return if info.constant && info.tensor().is_none() { self.unbounded().and(None) } else { Some(value) };
        }
        let (dtype, shape) = (self.choose_dtype(want, 0)?, self.choose_shape(want, 0)?);
        if !dtype.is_int() {
            self.unbounded()?;
        }
        let most = self.walk.sizes.1 as i64;
        self.limit(|| format!("`{}` a constant that is all one number from -{most} to {most}", var.name));
        let number = self.choices.any("number", -most..=most)?;
        Some(self.builder.graph.add_constant(filled(dtype, &shape, number as f64)?))
    }

    pub(super) fn constant(&mut self, dtype: DType, shape: &[usize]) -> Option<Tensor> {
        let few = shape.iter().all(|&size| size == 1);
        if self.choices.flag("splat", if few && !dtype.is_float() { 70 } else { 15 }) {
            let [usual, other] = self.theme.sizes.map(|size| size as f64);
            let plain = [1.0, 2.0, 3.0, usual, other, 0.0, -1.0, 4.0, 0.5].map(|value| (value, 3));
            let own = self.problem.vocabulary.numbers.iter().flat_map(|&own| [(own, 2), (-own, 1)]);
            return filled(dtype, shape, self.choices.weighted("value", plain.into_iter().chain(own))?);
        }
        // An empty sum hides an infinity or a NaN, which the right side may let out.
        let is_empty = |input: &Input| input.declared.dims().contains(&Dim::ZERO);
        let special = if self.builder.graph.inputs.iter().any(is_empty) { 60 } else { 3 };
        let weights = match self.walk.aim {
            // The error of a lossy rule is measured on ordinary weights.
            _ if self.problem.is_lossy() => [10, 10, 0, 0, 0, 0, 0, 10, 0, 0],
            Aim::Long => [5, 5, 2, 0, 0, 0, 0, 5, 10, 0],
            _ => [8, 10, 3, 2, special, 1, 1, 5, 1, 1],
        };
        let flavour = self.choices.weighted("flavour", Flavour::ALL.into_iter().zip(weights))?;
        let mut random = Rng::with_seed(self.choices.place ^ self.choices.any("seed", 0..64)?);
        self.problem.values().tensor(dtype, shape, flavour, &mut random)
    }

    pub(super) fn number(&mut self, number: &Number, want: &Want) -> Option<Value> {
        let mut want = Want { filled: self.choices.exhausts(), ..want.clone() };
        want.keep(|dtype| match number {
            Number::Exactly(Attr::Bool(_)) => dtype == DType::Bool,
            Number::Exactly(_) => dtype.is_int() || dtype.is_float(),
            Number::Near { .. } => dtype.is_float(),
        });
        let (dtype, shape) = (self.choose_dtype(&want, 40)?, self.choose_shape(&want, 70)?);
        let tensor = match number {
            Number::Exactly(Attr::Bool(flag)) => filled(dtype, &shape, f64::from(*flag))?,
            Number::Exactly(attr) => {
                let value = attr.as_number()?;
                let either_sign = value == 0.0 && dtype.is_float() && !self.problem.is_exact();
                match attr.as_int() {
                    _ if either_sign && self.choices.flag("negative zero", 10) => filled(dtype, &shape, -0.0)?,
                    Some(whole) => Tensor::new(shape.clone(), vec![whole; Tensor::count(&shape)?]).cast(dtype).ok()?,
                    None => filled(dtype, &shape, value)?,
                }
            }
            Number::Near { value, unit } => {
                self.scope(|| "each `~c` as written, and good to its last digit".into());
                self.approximate.push((filled(dtype, &shape, *value)?, *unit));
                filled(dtype, &shape, *value)?
            }
        };
        Some(self.builder.graph.add_constant(tensor))
    }

    pub(super) fn elements(&mut self, meta: &Meta, want: &Want) -> Option<Value> {
        if self.walk.pointwise || self.settled(meta).is_none() {
            self.unbounded()?;
        }
        self.limit(|| "lists as vectors".into());
        let items = self.list_like(meta, |this| this.integer().map(Attr::int))?;
        self.unify(meta, &items);
        let items: Vec<i64> = items.as_list()?.iter().map(Attr::as_int).collect::<Option<_>>()?;
        let mut want = want.clone();
        want.keep(DType::is_int);
        let shape = if items.len() == 1 && self.choices.flag("scalar", 30) { vec![] } else { vec![items.len()] };
        let tensor = Tensor::new(shape, items).cast(self.choose_dtype(&want, 10)?).ok()?;
        Some(self.builder.graph.add_constant(tensor))
    }
}
