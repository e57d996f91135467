//! Patterns as the matcher takes them: names resolved, named patterns expanded, sums and products flattened.

use rulec_ir::{Attr, Name};

use crate::ast::{Expr, Span};
use crate::interp::{Scope, Var};
use crate::kind::DTypeClass;
use crate::library::ItemKey;
use crate::traits::Trait;

/// Where a part of a pattern is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub item: ItemKey,
    pub span: Span,
}

/// Matches one tensor.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    Any,
    Bind(Var, Box<Pattern>),
    /// A non-empty constant whose elements all equal the number.
    Number(Number, Site),
    /// A small tensor whose elements, as a flat list, match.
    Elements(Meta, Site),
    Typed(Box<Pattern>, TypePattern),
    Op(Box<OpPattern>),
    /// The terms of a sum or product, which match in any order and grouping.
    Terms(Name, Vec<Pattern>, Site),
    Alternatives(Vec<Pattern>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Number {
    Exactly(Attr),
    /// Within one `unit` of `value`.
    Near {
        value: f64,
        unit: f64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct TypePattern {
    pub constant: bool,
    pub class: DTypeClass,
    pub dtype: Meta,
    pub shape: Option<Meta>,
    pub site: Site,
}

/// Matches a compile-time value: an attribute, a dtype, a shape.
#[derive(Clone, Debug, PartialEq)]
pub enum Meta {
    Any,
    Name(Var),
    /// `none`: the attribute is left out.
    Absent,
    Literal(Attr),
    Near {
        value: f64,
        unit: f64,
    },
    /// At most one item is a run, `name..`; the index says which.
    List(Vec<Meta>, Option<usize>),
    /// Compared once the whole pattern has matched and its names are bound.
    Computed(Scope, Box<Expr>),
    Both(Box<Meta>, Box<Meta>),
}

/// The ops that a call in a pattern accepts.
#[derive(Clone, Debug, PartialEq)]
pub enum Ops {
    Listed(Vec<Name>),
    WithTrait(Trait),
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpPattern {
    pub ops: Ops,
    /// The variable of a rule's `for F in [...]`.
    pub op_variable: Option<Var>,
    pub operands: Vec<Operand>,
    pub settings: Vec<(Name, Meta)>,
    /// Present if the other settings may be anything; then perhaps a name for them.
    pub rest: Option<Option<Var>>,
    pub results: Results,
    pub site: Site,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Results {
    /// The result whose index matches.
    One(Meta),
    /// All the results of an op that has any number.
    All,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    One(Pattern),
    Optional(Pattern),
    /// A position that a later named operand skips.
    Unmentioned,
    /// Any number of operands, at least `least`.
    Run {
        each: Each,
        least: usize,
    },
    /// All the results of one node, in order.
    Results(Pattern),
}

/// A pattern that matches several tensors. Its `own` variables become lists; the others are shared.
#[derive(Clone, Debug, PartialEq)]
pub struct Each {
    pub pattern: Pattern,
    pub own: Vec<Var>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Root {
    One(Pattern),
    /// Every sibling that matches, if there are at least two.
    Siblings(Each),
}

impl Pattern {
    /// Whether it stands for all the results of a node.
    pub fn is_all_results(&self) -> bool {
        match self {
            Pattern::Bind(_, inner) => inner.is_all_results(),
            Pattern::Op(op) => op.results == Results::All,
            _ => false,
        }
    }

    /// The patterns directly inside it.
    pub fn parts(&self) -> impl Iterator<Item = &Pattern> {
        let (patterns, operands): (&[Pattern], &[Operand]) = match self {
            Pattern::Any | Pattern::Number(..) | Pattern::Elements(..) => (&[], &[]),
            Pattern::Bind(_, inner) | Pattern::Typed(inner, _) => (std::slice::from_ref(inner), &[]),
            Pattern::Terms(_, parts, _) | Pattern::Alternatives(parts) => (parts, &[]),
            Pattern::Op(op) => (&[], &op.operands),
        };
        patterns.iter().chain(operands.iter().filter_map(Operand::pattern))
    }

    /// How many ops lie on its longest path, with each sum and product grouped as a chain.
    pub fn depth(&self) -> usize {
        let own = match self {
            Pattern::Op(_) => 1,
            Pattern::Terms(_, terms, _) => terms.len() - 1,
            _ => 0,
        };
        own + self.parts().map(Pattern::depth).max().unwrap_or(0)
    }

    /// Whether it can match a result of `op`, given a test for traits.
    pub fn may_start_at(&self, op: Name, has_trait: &impl Fn(Trait) -> bool) -> bool {
        match self {
            Pattern::Any | Pattern::Number(..) | Pattern::Elements(..) => true,
            Pattern::Bind(_, inner) | Pattern::Typed(inner, _) => inner.may_start_at(op, has_trait),
            Pattern::Op(pattern) => match &pattern.ops {
                Ops::Listed(ops) => ops.contains(&op),
                Ops::WithTrait(name) => has_trait(*name),
            },
            Pattern::Terms(own, ..) => *own == op,
            Pattern::Alternatives(choices) => choices.iter().any(|choice| choice.may_start_at(op, has_trait)),
        }
    }

    /// Whether it names an op of the `core` dialect.
    pub fn names_core_op(&self) -> bool {
        let is_core = |op: &Name| op.starts_with("core.");
        matches!(self, Pattern::Op(op) if matches!(&op.ops, Ops::Listed(ops) if ops.iter().any(is_core)))
            || self.parts().any(Pattern::names_core_op)
    }

    /// Whether it binds `var` to a tensor.
    pub fn mentions(&self, var: Var) -> bool {
        matches!(self, Pattern::Bind(own, _) if *own == var) || self.parts().any(|part| part.mentions(var))
    }
}

impl OpPattern {
    pub fn runs(&self) -> impl Iterator<Item = &Each> {
        self.operands
            .iter()
            .filter_map(|operand| if let Operand::Run { each, .. } = operand { Some(each) } else { None })
    }

    /// Whether it matches the operand at `position` as a tensor.
    pub fn lists(&self, position: usize) -> bool {
        let is_open = |operand: &Operand| matches!(operand, Operand::Run { .. } | Operand::Results(_));
        self.operands.iter().take(position).any(is_open)
            || self.operands.get(position).is_some_and(|own| *own != Operand::Unmentioned)
    }
}

impl Operand {
    pub fn pattern(&self) -> Option<&Pattern> {
        match self {
            Operand::One(pattern) | Operand::Optional(pattern) | Operand::Results(pattern) => Some(pattern),
            Operand::Run { each, .. } => Some(&each.pattern),
            Operand::Unmentioned => None,
        }
    }
}

impl Root {
    pub fn pattern(&self) -> &Pattern {
        let (Root::One(pattern) | Root::Siblings(Each { pattern, .. })) = self;
        pattern
    }
}
