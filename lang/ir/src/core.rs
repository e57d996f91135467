//! The `core` dialect: the only ops that Rust knows. `stdlib/core.rules` declares the same ones.
//!
//! Core ops are strict. Nothing broadcasts or converts by itself, axes are not negative, and the operands
//! of an elementwise op have one shape. Integers wrap.

use crate::{Attr, Attrs, DType, Dim, Name, OpError, Region, Tensor, refuse};

/// An enum whose variants each have a name in the rule language.
#[macro_export]
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$note])* $variant,)* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $text,)* }
            }

            pub fn from_name(name: &str) -> Option<$name> {
                match name { $($text => Some($name::$variant),)* _ => None }
            }
        }
    };
}

named! {
    /// Floats only, unless a variant says otherwise.
    Unary {
        /// Integers too.
        Neg "neg",
        /// Integers too.
        Abs "abs",
        /// Logical on bools, bitwise on integers.
        Not "not",
        Floor "floor",
        Ceil "ceil",
        /// Ties go to even.
        Round "round",
        Sqrt "sqrt",
        Exp "exp",
        Log "log",
        Log1p "log1p",
        Tanh "tanh",
        Erf "erf",
        Sin "sin",
        Cos "cos",
        Tan "tan",
        Asin "asin",
        Acos "acos",
        Atan "atan",
        Sinh "sinh",
        Cosh "cosh",
        Asinh "asinh",
        Acosh "acosh",
        Atanh "atanh",
    }
}

named! {
    /// Both operands and the result have one dtype.
    Binary {
        Add "add",
        Sub "sub",
        Mul "mul",
        /// Integers truncate, and dividing one by 0 gives 0.
        Div "div",
        /// Has the sign of the dividend. An integer's remainder by 0 is 0.
        Rem "rem",
        /// An integer to a negative power truncates, as `Div` does.
        Pow "pow",
        /// NaN if either is; -0 is below +0.
        Min "min",
        Max "max",
        /// Logical on bools, bitwise on integers; so are the next two.
        And "and",
        Or "or",
        Xor "xor",
        /// A count that is negative or not below the width shifts every bit out.
        Shl "shl",
        /// Arithmetic on signed integers.
        Shr "shr",
    }
}

named! {
    /// The result is bool, and false if either operand is NaN.
    Compare { Eq "eq", Lt "lt", Le "le", }
}

named! {
    /// How a reduction combines. Over no elements it gives its identity: 0, 1, and the greatest or least
    /// value (infinite for floats). On bools, `Min` is "all" and `Max` is "any".
    /// The evaluator accumulates floats in f64 and rounds once.
    Fold { Sum "sum", Prod "prod", Min "min", Max "max", }
}

/// A contraction. The result's axes are the batch axes, then the other axes of `a`, then those of `b`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dot {
    pub batch_a: Vec<usize>,
    pub batch_b: Vec<usize>,
    pub sum_a: Vec<usize>,
    pub sum_b: Vec<usize>,
}

/// How a window slides along the axes after the first two. Each list has one entry per such axis.
///
/// The result's size there is `(size + low + high - dilation * (window - 1) - 1) / stride + 1`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    /// Padding, which takes no part in the result. It may be negative.
    pub low: Vec<Dim>,
    pub high: Vec<Dim>,
}

/// A primitive, with its attributes decoded. The operands are given in each variant's first words.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Core {
    /// `()`.
    Constant(Tensor),
    /// `()`: an i64 tensor whose elements are dimensions.
    Dims { values: Vec<Dim>, shape: Vec<usize> },
    /// `()`: an i64 tensor whose elements are their own position along `axis`.
    Iota { shape: Vec<Dim>, axis: usize },
    /// `(x)`.
    Unary(Unary),
    /// `(a, b)`.
    Binary(Binary),
    /// `(a, b)`.
    Compare(Compare),
    /// `(condition, a, b)`.
    Select,
    /// `(x)`. To floats: the nearest value, ties to even, and on overflow infinity, or NaN if the type has
    /// no infinity, or the largest value if it has neither. Float to integer: truncates and saturates, and
    /// NaN gives 0. Integer to integer: wraps. To bool: whether it is not 0. Strings parse and print.
    /// NaN is -0 in a float type that has none. In `f8e8m0`, ties go up and a negative number is NaN.
    Cast { to: DType },
    /// `(x)`: the same bits in a dtype of the same width.
    Bitcast { to: DType },
    /// `(i)`: i64 positions with `size` added to the negative ones. One outside `-size..size` fails the run.
    Index { size: Dim },
    /// `(x)`: the same integers. One that is 0 fails the run.
    Divisor,
    /// `(x)`, as NumPy does it. Where `x` has another symbolic size than the result, it may be 1 at run time.
    Broadcast { shape: Vec<Dim> },
    /// `(x)`.
    Reshape { shape: Vec<Dim> },
    /// `(x)`: result axis `i` is axis `perm[i]`.
    Transpose { perm: Vec<usize> },
    /// `(x)`: on every axis, `sizes` elements from `starts`, `steps` apart. All of them lie inside `x`.
    Slice { starts: Vec<Dim>, sizes: Vec<Dim>, steps: Vec<i64> },
    /// `(parts..)`, at least one.
    Concat { axis: usize },
    /// `(x, scalar)`: on every axis, copies of the scalar before, after and between the elements. None is negative.
    Pad { low: Vec<Dim>, high: Vec<Dim>, interior: Vec<usize> },
    /// `(x, i)`: NumPy's `take` with i64 positions. One outside `0..size` fails the run.
    Gather { axis: usize },
    /// `(x, i, updates)`: for each `n` in turn, row `i[n]` of `x` is combined with `updates[n]`, or replaced by
    /// it. `i` is an i64 vector, and a position outside `0..size` fails the run.
    Scatter { combine: Option<Fold> },
    /// `(x)`: the axes, which ascend, are dropped.
    Reduce { fold: Fold, axes: Vec<usize> },
    /// `(x)`: the inclusive running reduction.
    Scan { fold: Fold, axis: usize },
    /// `(x)`: pooling over windows of the given sizes. `x` is `[batch, channels, space..]`.
    Pool { fold: Fold, sizes: Vec<usize>, window: Window },
    /// `(a, b)`.
    Dot(Dot),
    /// `(x, w)`: `[batch, channels, space..]` with `[filters, channels / groups, sizes..]`.
    Conv { groups: usize, window: Window },
    /// `(x)`: the i64 positions that sort each line along `axis`. Stable, and NaN is the greatest value.
    Argsort { axis: usize, descending: bool },
    /// `()`: uniform on `[0, 1)` or standard normal. An effect: each run draws anew, from `seed` if given.
    Random { shape: Vec<Dim>, dtype: DType, normal: bool, seed: Option<i64> },
    /// `(condition)`, one bool. The regions have no parameters.
    If { then_branch: Region, else_branch: Region },
    /// `(trips?, go?, state..)`. The body maps `(i, go, state..)` to `(go, state.., rows..)`, and runs while
    /// `i < trips` and `go`; with no `go` operand its own is ignored. Gives the last state, then the stacked rows.
    Loop { body: Region },
}

/// A form that a back end may give one kernel. Its meaning is its body in `stdlib/core.rules`.
#[derive(Clone, Debug, PartialEq)]
pub enum Fused {
    /// `(x)`: along the last axis.
    Softmax,
    LogSoftmax,
    /// `(x, scale, shift)`: `(x - mean) / sqrt(variance + epsilon) * scale + shift` along the last axis.
    /// `scale` and `shift` are vectors of that length.
    LayerNorm {
        epsilon: f64,
    },
    /// `(x)`: `[batch, channels, space..]` as `[batch, channels, pixels.., sizes..]`, padded with zeros.
    Windows {
        sizes: Vec<usize>,
        window: Window,
    },
    /// `(x, w)`: a convolution in which each channel has a filter of its own.
    Depthwise(Window),
    /// `(a, b)`: u8 or i16 times i8 or i16, summed in i32. If it is `small`, `b` is held within ±64.
    NarrowDot {
        dot: Dot,
        small: bool,
    },
    /// `(a, b)`: bf16 times bf16, summed in f32. Subnormal numbers may count as 0.
    Bf16Dot(Dot),
    /// `(q, k, v, factor?, cap?, bias?, shown?, fill?, first?, end?)`: a softmax of each query's scores, times `v`.
    Attention {
        rows: Vec<Dim>,
        zero_nan: bool,
    },
    /// `(a, codes, scales, zeros?)`: a product of integers, in blocks that each have a scale.
    BlockDot {
        bits: usize,
    },
    /// `(past, new, kept, dropped)`: a cache with new rows, at a place of each sample's own.
    Store,
    /// `(flags)`: the first positions at which a vector holds.
    Places,
    /// `(ranks, top, bottom, left, right, threshold)`: the best boxes that no better one overlaps.
    Suppress,
}

struct Reader<'a>(&'a Attrs);

impl Reader<'_> {
    fn get<T>(&self, name: &str, what: &str, read: impl FnOnce(&Attr) -> Option<T>) -> Result<T, OpError> {
        self.0
            .get(name)
            .and_then(read)
            .ok_or_else(|| OpError::Invalid(format!("the attribute `{name}` must be {what}")))
    }

    fn list<T>(&self, name: &str, what: &str, read: impl Fn(&Attr) -> Option<T>) -> Result<Vec<T>, OpError> {
        self.get(name, what, |attr| attr.as_list()?.iter().map(read).collect())
    }

    fn count(&self, name: &str) -> Result<usize, OpError> {
        self.get(name, "a fixed integer that is not negative", |attr| attr.as_dim()?.as_usize())
    }

    fn counts(&self, name: &str) -> Result<Vec<usize>, OpError> {
        self.list(name, "a list of fixed integers that are not negative", |attr| attr.as_dim()?.as_usize())
    }

    fn dims(&self, name: &str) -> Result<Vec<Dim>, OpError> {
        self.list(name, "a list of dimensions", |attr| attr.as_dim().cloned())
    }

    fn flag(&self, name: &str) -> bool {
        self.0.get(name) == Some(&Attr::Bool(true))
    }

    fn dtype(&self, name: &str) -> Result<DType, OpError> {
        self.get(name, "a dtype", |attr| if let Attr::DType(dtype) = attr { Some(*dtype) } else { None })
    }

    fn fold(&self, name: &str) -> Result<Fold, OpError> {
        self.get(name, r#""sum", "prod", "min" or "max""#, |attr| Fold::from_name(attr.as_str()?))
    }

    fn region(&self, name: &str) -> Result<Region, OpError> {
        self.get(name, "a graph", |attr| if let Attr::Region(region) = attr { Some(region.clone()) } else { None })
    }

    fn dot(&self) -> Result<Dot, OpError> {
        let (batch_a, batch_b) = (self.counts("batch_a")?, self.counts("batch_b")?);
        Ok(Dot { batch_a, batch_b, sum_a: self.counts("sum_a")?, sum_b: self.counts("sum_b")? })
    }

    fn window(&self) -> Result<Window, OpError> {
        let (strides, dilations) = (self.counts("strides")?, self.counts("dilations")?);
        Ok(Window { strides, dilations, low: self.dims("low")?, high: self.dims("high")? })
    }
}

impl Core {
    /// `None` if `op` is not a primitive.
    pub fn decode(op: Name, attrs: &Attrs) -> Result<Option<Core>, OpError> {
        let Some(name) = op.strip_prefix("core.") else { return Ok(None) };
        let r = Reader(attrs);
        Ok(Some(match name {
            "constant" => match attrs.get("value") {
                Some(Attr::Tensor(tensor)) => Core::Constant(tensor.clone()),
                _ => refuse!("the attribute `value` must be a tensor"),
            },
            "dims" => Core::Dims { values: r.dims("values")?, shape: r.counts("shape")? },
            "iota" => Core::Iota { shape: r.dims("shape")?, axis: r.count("axis")? },
            "select" => Core::Select,
            "divisor" => Core::Divisor,
            "cast" => Core::Cast { to: r.dtype("to")? },
            "bitcast" => Core::Bitcast { to: r.dtype("to")? },
            "index" => Core::Index { size: r.get("size", "a dimension", |attr| attr.as_dim().cloned())? },
            "broadcast" => Core::Broadcast { shape: r.dims("shape")? },
            "reshape" => Core::Reshape { shape: r.dims("shape")? },
            "transpose" => Core::Transpose { perm: r.counts("perm")? },
            "slice" => Core::Slice {
                starts: r.dims("starts")?,
                sizes: r.dims("sizes")?,
                steps: r.list("steps", "a list of fixed integers", Attr::as_int)?,
            },
            "concat" => Core::Concat { axis: r.count("axis")? },
            "pad" => Core::Pad { low: r.dims("low")?, high: r.dims("high")?, interior: r.counts("interior")? },
            "gather" => Core::Gather { axis: r.count("axis")? },
            "scatter" => Core::Scatter { combine: attrs.get("combine").map(|_| r.fold("combine")).transpose()? },
            "reduce" => Core::Reduce { fold: r.fold("fold")?, axes: r.counts("axes")? },
            "scan" => Core::Scan { fold: r.fold("fold")?, axis: r.count("axis")? },
            "pool" => Core::Pool { fold: r.fold("fold")?, sizes: r.counts("sizes")?, window: r.window()? },
            "dot" => Core::Dot(r.dot()?),
            "conv" => Core::Conv { groups: r.count("groups")?, window: r.window()? },
            "argsort" => Core::Argsort { axis: r.count("axis")?, descending: r.flag("descending") },
            "random" => Core::Random {
                shape: r.dims("shape")?,
                dtype: r.dtype("dtype")?,
                normal: r.flag("normal"),
                seed: attrs.get("seed").and_then(Attr::as_int),
            },
            "branch" => Core::If { then_branch: r.region("then_branch")?, else_branch: r.region("else_branch")? },
            "loop" => Core::Loop { body: r.region("body")? },
            _ => {
                let unary = Unary::from_name(name).map(Core::Unary);
                let binary = || Binary::from_name(name).map(Core::Binary);
                return Ok(unary.or_else(binary).or_else(|| Compare::from_name(name).map(Core::Compare)));
            }
        }))
    }

    /// A dimension in the attributes that has a symbol, if there is one. Regions are not searched.
    pub(crate) fn symbolic_attribute(&self) -> Option<&Dim> {
        let lists: [&[Dim]; 2] = match self {
            Core::Dims { values, .. } => [values, &[]],
            Core::Index { size } => [std::slice::from_ref(size), &[]],
            Core::Iota { shape, .. }
            | Core::Broadcast { shape }
            | Core::Reshape { shape }
            | Core::Random { shape, .. } => [shape, &[]],
            Core::Slice { starts, sizes, .. } => [starts, sizes],
            Core::Pad { low, high, .. } => [low, high],
            Core::Pool { window, .. } | Core::Conv { window, .. } => [&window.low, &window.high],
            _ => return None,
        };
        lists.into_iter().flatten().find(|dim| dim.as_int().is_none())
    }

    /// The inverse of [`Core::decode`].
    pub fn encode(&self) -> (Name, Attrs) {
        fn ints<T: Clone + Into<Dim>>(values: &[T]) -> Attr {
            Attr::ints(values.iter().cloned())
        }
        let count = |value: &usize| Attr::Int((*value).into());
        let text = |fold: &Fold| Attr::Str(fold.name().into());
        let sliding = |w: &Window, mut attrs: Vec<(&'static str, Attr)>| {
            attrs.extend([("strides", ints(&w.strides)), ("dilations", ints(&w.dilations))]);
            attrs.extend([("low", ints(&w.low)), ("high", ints(&w.high))]);
            attrs
        };
        let (name, attrs) = match self {
            Core::Constant(tensor) => ("constant", vec![("value", Attr::Tensor(tensor.clone()))]),
            Core::Dims { values, shape } => ("dims", vec![("values", ints(values)), ("shape", ints(shape))]),
            Core::Iota { shape, axis } => ("iota", vec![("shape", ints(shape)), ("axis", count(axis))]),
            Core::Unary(op) => (op.name(), vec![]),
            Core::Binary(op) => (op.name(), vec![]),
            Core::Compare(op) => (op.name(), vec![]),
            Core::Select => ("select", vec![]),
            Core::Divisor => ("divisor", vec![]),
            Core::Cast { to } => ("cast", vec![("to", Attr::DType(*to))]),
            Core::Bitcast { to } => ("bitcast", vec![("to", Attr::DType(*to))]),
            Core::Index { size } => ("index", vec![("size", Attr::Int(size.clone()))]),
            Core::Broadcast { shape } => ("broadcast", vec![("shape", ints(shape))]),
            Core::Reshape { shape } => ("reshape", vec![("shape", ints(shape))]),
            Core::Transpose { perm } => ("transpose", vec![("perm", ints(perm))]),
            Core::Slice { starts, sizes, steps } => {
                ("slice", vec![("starts", ints(starts)), ("sizes", ints(sizes)), ("steps", ints(steps))])
            }
            Core::Concat { axis } => ("concat", vec![("axis", count(axis))]),
            Core::Pad { low, high, interior } => {
                ("pad", vec![("low", ints(low)), ("high", ints(high)), ("interior", ints(interior))])
            }
            Core::Gather { axis } => ("gather", vec![("axis", count(axis))]),
            Core::Scatter { combine } => ("scatter", combine.iter().map(|fold| ("combine", text(fold))).collect()),
            Core::Reduce { fold, axes } => ("reduce", vec![("fold", text(fold)), ("axes", ints(axes))]),
            Core::Scan { fold, axis } => ("scan", vec![("fold", text(fold)), ("axis", count(axis))]),
            Core::Pool { fold, sizes, window } => {
                ("pool", sliding(window, vec![("fold", text(fold)), ("sizes", ints(sizes))]))
            }
            Core::Dot(Dot { batch_a, batch_b, sum_a, sum_b }) => {
                let lists = [("batch_a", batch_a), ("batch_b", batch_b), ("sum_a", sum_a), ("sum_b", sum_b)];
                ("dot", lists.map(|(name, axes)| (name, ints(axes))).into())
            }
            Core::Conv { groups, window } => ("conv", sliding(window, vec![("groups", count(groups))])),
            Core::Argsort { axis, descending } => {
                ("argsort", vec![("axis", count(axis)), ("descending", Attr::Bool(*descending))])
            }
            Core::Random { shape, dtype, normal, seed } => {
                let fixed = [("shape", ints(shape)), ("dtype", Attr::DType(*dtype)), ("normal", Attr::Bool(*normal))];
                ("random", fixed.into_iter().chain(seed.map(|seed| ("seed", Attr::int(seed)))).collect())
            }
            Core::If { then_branch, else_branch } => {
                let regions = [("then_branch", then_branch), ("else_branch", else_branch)];
                ("branch", regions.map(|(name, region)| (name, Attr::Region(region.clone()))).into())
            }
            Core::Loop { body } => ("loop", vec![("body", Attr::Region(body.clone()))]),
        };
        (format!("core.{name}").as_str().into(), attrs.into_iter().collect())
    }
}

impl Fused {
    /// `None` if `op` is not a fused form.
    pub fn decode(op: Name, attrs: &Attrs) -> Option<Fused> {
        match op.as_str() {
            "core.log_softmax" => Some(Fused::LogSoftmax),
            "core.softmax" => Some(Fused::Softmax),
            "core.layer_norm" => Some(Fused::LayerNorm { epsilon: attrs.get("epsilon")?.as_float()? }),
            "core.depthwise" => Some(Fused::Depthwise(Reader(attrs).window().ok()?)),
            "core.bf16_dot" => Some(Fused::Bf16Dot(Reader(attrs).dot().ok()?)),
            "core.narrow_dot" => {
                Some(Fused::NarrowDot { dot: Reader(attrs).dot().ok()?, small: Reader(attrs).flag("small") })
            }
            "core.attention" => Some(Fused::Attention {
                rows: Reader(attrs).dims("rows").ok()?,
                zero_nan: Reader(attrs).flag("zero_nan"),
            }),
            "core.block_dot" => Some(Fused::BlockDot { bits: Reader(attrs).count("bits").ok()? }),
            "core.places" => Some(Fused::Places),
            "core.suppress" => Some(Fused::Suppress),
            "core.store" => Some(Fused::Store),
            "core.windows" => Some(Fused::Windows {
                sizes: Reader(attrs).counts("sizes").ok()?,
                window: Reader(attrs).window().ok()?,
            }),
            _ => None,
        }
    }
}
