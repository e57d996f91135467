//! What an op's declaration says of how its operands and settings fit together.
//!
//! The generator knows no op by its name. It goes by traits, by the shapes in a signature, and by the customary names
//! of settings, so a user's op that is declared like a standard one is served as well.

use std::cell::OnceCell;

use rulec_dsl::ast::{Argument, Definition, Expr, ExprKind, Item, OpItem, Operator, Param};
use rulec_dsl::{ItemKey, Kind, Library, Trait};
use rulec_ir::Name;

use crate::general::{named, op_reads_elements};
use crate::vocabulary::Vocabulary;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    // These are traits.
    Broadcasting,
    Convolving,
    Joining,
    Multiplying,
    Normalizing,
    Pooling,
    Reshaping,
    /// Movement by a `perm`.
    Permuting,
    /// Movement by `repeats`.
    Repeating,
    /// Movement from `starts` to `ends`.
    Slicing,
    /// Movement into any number of results.
    Splitting,
    /// It takes `pads` by value.
    Padding,
    /// The elements of its operands give the length of its result.
    Counting,
    /// It lists the axes that it sums over, as `sum_a` and `sum_b`.
    Contracting,
    /// It has a number of heads.
    Attending,
    Other,
}

const TRAITS: [(Trait, Family); 7] = [
    (Trait::Broadcasting, Family::Broadcasting),
    (Trait::Convolving, Family::Convolving),
    (Trait::Joining, Family::Joining),
    (Trait::Multiplying, Family::Multiplying),
    (Trait::Normalizing, Family::Normalizing),
    (Trait::Pooling, Family::Pooling),
    (Trait::Reshaping, Family::Reshaping),
];

/// What is read off an op's item once.
pub struct Declared {
    pub family: Family,
    /// The integer attributes that its body uses as booleans.
    pub flags: Vec<Name>,
    strings: OnceCell<Vec<String>>,
}

impl Declared {
    pub fn of(library: &Library, key: ItemKey, op: &OpItem) -> Declared {
        let integers = op.attrs.iter().filter(|param| Kind::of(param) == Kind::Int).map(|param| param.name.name);
        let flags = integers.filter(|&name| is_flag(library, key, name)).collect();
        Declared { family: family(library, key, op), flags, strings: OnceCell::new() }
    }

    /// The strings in the op's body.
    pub fn strings(&self, library: &Library, key: ItemKey) -> &[String] {
        self.strings.get_or_init(|| Vocabulary::of(library, key).strings)
    }
}

fn family(library: &Library, key: ItemKey, op: &OpItem) -> Family {
    if let Some(&(_, family)) = TRAITS.iter().find(|(name, _)| op.has_trait(*name)) {
        return family;
    }
    let has = |name: &str| op.valued_params().any(|param| param.name.name == name);
    let has_open_length = |shape: &Vec<Expr>| matches!(&shape[..], [size] if size.kind == ExprKind::Fresh);
    match op.has_trait(Trait::Movement) {
        true if has("perm") => Family::Permuting,
        true if has("repeats") => Family::Repeating,
        true if has("starts") && has("ends") => Family::Slicing,
        true if op.has_variadic_results() && op.operands.iter().any(|param| Kind::of(param) == Kind::Dims) => {
            Family::Splitting
        }
        _ if op.operand("pads".into()).is_some_and(|(_, param)| param.by_value) => Family::Padding,
        _ if has("sum_a") && has("sum_b") => Family::Contracting,
        _ if op.attrs.iter().any(|param| param.name.name.ends_with("num_heads")) => Family::Attending,
        _ if op.results.iter().any(|(ty, _)| ty.shape.iter().any(has_open_length))
            && op.has_trait(Trait::Defined)
            && op_reads_elements(library, key) =>
        {
            Family::Counting
        }
        _ => Family::Other,
    }
}

/// Whether an axis, or a list of them, is counted in a result that has more axes than the operand.
pub fn counts_new_axes(param: &Param) -> bool {
    let rank = param.ty.as_ref().and_then(|ty| ty.argument());
    rank.is_some_and(|rank| matches!(rank.kind, ExprKind::Binary(Operator::Add, ..)))
}

/// Whether all that an op does with an integer is to compare it with 0, or all is to compare it with 1.
fn is_flag(library: &Library, op: ItemKey, name: Name) -> bool {
    let mut search = FlagSearch { library, seen: vec![], compared_with: None };
    search.parameter(op, name).is_some()
}

struct FlagSearch<'a> {
    library: &'a Library,
    seen: Vec<(ItemKey, Name)>,
    compared_with: Option<i64>,
}

impl FlagSearch<'_> {
    /// `None` if more is done with it.
    fn parameter(&mut self, item: ItemKey, name: Name) -> Option<()> {
        if self.seen.contains(&(item, name)) {
            return Some(());
        }
        self.seen.push((item, name));
        let (body, params): (_, Vec<&Param>) = match self.library.parse(item).ok()? {
            Item::Op(op) if let Definition::Body(body) = &op.definition => (body, op.valued_params().collect()),
            Item::Fn(function) => (&function.body, function.params.iter().collect()),
            _ => return None,
        };
        let defaults = params.iter().flat_map(|param| &param.default);
        defaults.chain([body]).try_for_each(|expr| self.expr(item, name, expr))
    }

    fn expr(&mut self, item: ItemKey, name: Name, expr: &Expr) -> Option<()> {
        let is_it = |value: &Expr| value.as_name() == Some(name);
        match &expr.kind {
            ExprKind::Path(path) if path.parts[0] == name => None,
            ExprKind::Binary(Operator::Eq | Operator::Ne, a, b) if is_it(a) => match b.kind {
                ExprKind::Int(number @ 0..=1) => (*self.compared_with.get_or_insert(number) == number).then_some(()),
                _ => None,
            },
            ExprKind::Call(callee, arguments) => arguments.iter().enumerate().try_for_each(|(at, argument)| {
                let callee = || named(self.library, item, callee);
                match argument {
                    Argument::Named(label, value) if is_it(value) => self.parameter(callee()?, label.name),
                    Argument::Positional(value) if is_it(value) => {
                        let key = callee()?;
                        let Ok(Item::Fn(function)) = self.library.parse(key) else { return None };
                        self.parameter(key, function.params.get(at)?.name.name)
                    }
                    Argument::Named(_, value) | Argument::Positional(value) => self.expr(item, name, value),
                    Argument::Rest(..) => Some(()),
                }
            }),
            _ => expr.children().into_iter().try_for_each(|child| self.expr(item, name, child)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn families_and_flags_follow_from_declarations() {
        let mut library = Library::new(rulec_stdlib::FILES);
        let own = "op my.Turn(x: T; perm: axes(x.rank), twice: int = 0, by: int = 0) -> T is movement {
            if twice == 0 { x } else { onnx.Flatten(x, axis = by) }
        }";
        library.set_file("own.rules", own);
        for (name, family, flags) in [
            ("my.Turn", Family::Permuting, "twice"),
            ("onnx.Gemm", Family::Multiplying, "transA transB"),
            ("onnx.Conv", Family::Convolving, ""),
            ("onnx.AveragePool", Family::Pooling, "ceil_mode count_include_pad"),
            ("onnx.Split", Family::Splitting, ""),
            ("onnx.Range", Family::Counting, ""),
            ("onnx.Reshape", Family::Reshaping, "allowzero"),
            ("onnx.Cast", Family::Other, "saturate"),
            ("onnx.ReduceSum", Family::Other, "keepdims noop_with_empty_axes"),
        ] {
            let (key, op) = library.op(name.into()).unwrap();
            let declared = Declared::of(&library, key, op);
            let found: Vec<&str> = declared.flags.iter().map(|flag| flag.as_str()).collect();
            assert_eq!((declared.family, found.join(" ").as_str()), (family, flags), "{name}");
        }
    }
}
