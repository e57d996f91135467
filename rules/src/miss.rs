//! How far a failed match got, and why it stopped there.

use std::fmt;

use itertools::Itertools;
use rulec_dsl::pattern::{Number, Site};
use rulec_dsl::{Failure, Stop, Val};
use rulec_ir::{Attr, DType, Fact, Info, Name, Need, OpError, Type};

#[derive(Clone, Debug)]
pub enum Reason {
    /// What computes the value, unless that is an input or a constant.
    Op(Option<Name>),
    /// The value is this result of the node.
    Result(usize),
    Operands,
    Setting(Name, Option<Attr>),
    /// A setting that the pattern leaves out, and that does not have its default.
    Unmentioned(Name, Option<Attr>),
    NotConstant,
    /// What the pattern writes, unless that is a list, and the value that stands there.
    Number(Option<Number>, Box<Info>),
    Type(Type),
    /// A name that is used twice would bind two things.
    Unequal(Name),
    Condition(String),
    Unproved(Fact),
    /// Evaluating the rule failed, or stopped for what only a run knows.
    Invalid(OpError),
    ChangesType {
        from: Type,
        to: Type,
    },
    Overflow,
    Inexpressible(String),
    /// The driver declined it.
    Declined(&'static str),
}

#[derive(Clone, Debug)]
pub struct Miss {
    /// How many nodes had matched; more than any pattern has if the whole pattern did.
    pub progress: usize,
    pub site: Site,
    pub reason: Reason,
}

impl From<Stop> for Reason {
    fn from(stop: Stop) -> Reason {
        Reason::Invalid(Failure::from(stop).error)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Op(Some(op)) => write!(f, "found `{}`", op.strip_prefix("onnx.").unwrap_or(op)),
            Reason::Op(None) => f.write_str("found an input or a constant"),
            Reason::Result(index) => write!(f, "found result {index} of the node"),
            Reason::Operands => f.write_str("the node has other operands"),
            Reason::Setting(name, Some(found)) => write!(f, "`{name}` is {}", Val::from(found)),
            Reason::Unmentioned(name, found) => {
                let found = found.as_ref().map_or(Val::None, Val::from);
                write!(f, "`{name}` is {found}, but a pattern that leaves it out asks for its default")
            }
            Reason::Setting(name, None) => write!(f, "`{name}` is left out"),
            Reason::NotConstant => f.write_str("the value is not constant"),
            Reason::Number(None, found) => write!(f, "found {}", contents(found)),
            Reason::Number(Some(Number::Exactly(wanted)), found) => {
                write!(f, "expected {}, found {}", Val::from(wanted), contents(found))
            }
            Reason::Number(Some(Number::Near { value, .. }), found) => {
                write!(f, "expected ~{value}, found {}", contents(found))
            }
            Reason::Type(found) => write!(f, "the value is {found}"),
            Reason::Unequal(name) => write!(f, "`{name}` would be two different things"),
            Reason::Condition(why) | Reason::Inexpressible(why) => f.write_str(why),
            Reason::Invalid(OpError::Blocked(Need::Values(_))) => {
                f.write_str("it reads elements that only a run knows or, in a `saturate` pass, those of a weight")
            }
            Reason::Invalid(error) => error.fmt(f),
            Reason::Unproved(fact) => write!(f, "cannot prove `{fact}`"),
            Reason::ChangesType { from, to } => write!(f, "the replacement is {to}, not {from}"),
            Reason::Overflow => f.write_str("folding its constants overflows"),
            Reason::Declined(why) => f.write_str(why),
        }
    }
}

fn contents(info: &Info) -> String {
    let float = info.splat().filter(|scalar| scalar.dtype().is_float());
    match (float.and_then(|scalar| Some((scalar.dtype(), scalar.to_f64s().ok()?[0]))), info.dims()) {
        (Some((DType::F64, value)), _) => format!("{value:?}"),
        (Some((_, value)), _) => format!("{:?}", value as f32),
        (_, Some(dims)) if info.ty.dims().is_empty() => dims.iter().join(""),
        (_, Some(dims)) => format!("[{}]", dims.iter().format(", ")),
        _ if info.constant => format!("another constant, of type {}", info.ty),
        _ => "a value that is not constant".into(),
    }
}

impl Miss {
    /// Records it under the rule's name, unless one that got further is there.
    pub fn keep_if_best(self, rule: Name, best: &mut rustc_hash::FxHashMap<Name, Miss>) {
        if best.get(&rule).is_none_or(|other| other.progress < self.progress) {
            best.insert(rule, self);
        }
    }
}
