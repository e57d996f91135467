//! Syntax trees. Spans count bytes from the start of the item, so an edit elsewhere leaves a tree equal.

use std::sync::Arc;

use rulec_ir::Name;

use crate::traits::Trait;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ident {
    pub name: Name,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Use(Ident),
    Op(Arc<OpItem>),
    Rule(Arc<RuleItem>),
    Pattern(Arc<FnItem>),
    Fn(Arc<FnItem>),
    Pass { name: Ident, driver: Driver, rules: Vec<Ident> },
    Extend { pass: Ident, rules: Vec<Ident> },
    Pipeline { name: Ident, steps: Vec<Ident> },
    Graph(Arc<GraphExpr>),
    Test(Arc<TestItem>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    One,
    Optional,
    Variadic,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Param {
    pub name: Ident,
    pub arity: Arity,
    /// An operand whose elements the body needs, and sees as an attribute.
    pub by_value: bool,
    pub ty: Option<TypeExpr>,
    pub default: Option<Expr>,
    /// The first opset that has it.
    pub since: Option<u32>,
    /// The first opset in which this operand is no longer an attribute.
    pub attribute_before: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Definition {
    Opaque,
    Body(Expr),
    Native(Ident),
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpItem {
    pub name: Ident,
    pub operands: Vec<Param>,
    pub attrs: Vec<Param>,
    pub results: Vec<(TypeExpr, Arity)>,
    pub since: Option<u32>,
    /// Marks an old form, which holds for the opsets below this one.
    pub before: Option<u32>,
    /// A dtype variable, and the dtypes or classes that it may be.
    pub bounds: Vec<(Ident, Vec<Ident>)>,
    pub traits: Vec<Ident>,
    pub cost: Option<Expr>,
    pub definition: Definition,
}

/// What a rule may change, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Numerics {
    /// The same bits for every input.
    Exact,
    /// Equal over the reals.
    #[default]
    Rounding,
    /// Changes the mathematics on purpose.
    Lossy,
}

#[derive(Clone, Debug, PartialEq)]
pub enum OpChoice {
    List(Vec<Ident>),
    Trait(Ident),
}

#[derive(Clone, Debug, PartialEq)]
pub struct RuleItem {
    pub name: Ident,
    pub numerics: Numerics,
    /// `within 0.01`: the error that a lossy rule allows itself, as a share of its result.
    pub tolerance: Option<f64>,
    pub op_variables: Vec<(Ident, OpChoice)>,
    pub traits: Vec<Ident>,
    pub roots: Vec<Expr>,
    pub statements: Vec<Statement>,
    pub replacement: Expr,
    /// Whether it is written with `<=>`. It then has one root.
    pub both_ways: bool,
}

impl RuleItem {
    /// A two-way rule from right to left.
    pub fn reversed(&self) -> Option<RuleItem> {
        let (roots, replacement) = self.both_ways.then(|| (vec![self.replacement.clone()], self.roots[0].clone()))?;
        Some(RuleItem { roots, replacement, both_ways: false, ..self.clone() })
    }
}

/// A function or a named pattern.
#[derive(Clone, Debug, PartialEq)]
pub struct FnItem {
    pub name: Ident,
    pub params: Vec<Param>,
    pub result: Option<TypeExpr>,
    pub body: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Objective {
    Nodes,
    Latency,
    Bytes,
    /// The user's price for each node.
    Function(Ident),
}

/// What follows the rules of a `saturate` pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Search {
    pub objective: Objective,
    /// The most e-nodes that one segment's e-graph may grow to.
    pub budget: Option<usize>,
}

impl Search {
    pub const LATENCY: Search = Search { objective: Objective::Latency, budget: None };
    pub const MAX_BUDGET: usize = 100_000;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    Rewrite,
    Saturate(Search),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TestItem {
    pub title: Ident,
    pub with: Option<Ident>,
    pub graph: GraphExpr,
    /// `None` for `unchanged`.
    pub expected: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GraphExpr {
    pub params: Vec<Param>,
    pub output_names: Vec<Ident>,
    pub statements: Vec<Statement>,
    pub result: Expr,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TypeExpr {
    pub constant: bool,
    /// A dtype, a class of dtypes, a variable, or the kind of an attribute.
    pub head: Option<Expr>,
    pub shape: Option<Vec<Expr>>,
    /// For `sequence(T)` and its like: the container's name and `T`.
    pub container: Option<(Name, Box<TypeExpr>)>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Let(Vec<Ident>, Expr),
    /// A rule's `if`.
    Guard(Expr),
    Require(Expr, Option<Arc<str>>),
    Assume(Expr),
}

rulec_ir::named! {
    Operator {
        Add "+", Sub "-", Mul "*", Div "/", Mod "%",
        Join "++", Fallback "??",
        Eq "==", Ne "!=", Lt "<", Le "<=", Gt ">", Ge ">=", In "in",
        And "and", Or "or",
    }
}

impl Operator {
    /// The op that it stands for between tensors.
    pub fn tensor_op(self) -> Option<&'static str> {
        Some(match self {
            Operator::Add => "onnx.Add",
            Operator::Sub => "onnx.Sub",
            Operator::Mul => "onnx.Mul",
            Operator::Div => "onnx.Div",
            Operator::Mod => "onnx.Mod",
            Operator::Eq => "onnx.Equal",
            Operator::Lt => "onnx.Less",
            Operator::Le => "onnx.LessOrEqual",
            Operator::Gt => "onnx.Greater",
            Operator::Ge => "onnx.GreaterOrEqual",
            Operator::And => "onnx.And",
            Operator::Or => "onnx.Or",
            Operator::Ne | Operator::Join | Operator::Fallback | Operator::In => return None,
        })
    }
}

/// Names joined by dots: a variable and its fields, or a qualified op.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub parts: Vec<Name>,
    pub joined: Name,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    Positional(Expr),
    Named(Ident, Expr),
    /// `..name`, or in a pattern a bare `..`.
    Rest(Option<Ident>, Span),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Clause {
    For(Vec<Ident>, Expr),
    If(Expr),
}

/// Patterns and expressions share one tree. The checker says which forms belong where.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(Arc<str>),
    /// `?`: a size that depends on data.
    Fresh,
    Path(Path),
    Field(Box<Expr>, Ident),
    List(Vec<Expr>),
    Comprehension(Box<Expr>, Vec<Clause>),
    Call(Box<Expr>, Vec<Argument>),
    Index(Box<Expr>, Box<Expr>),
    Slice(Box<Expr>, Option<Box<Expr>>, Option<Box<Expr>>),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    /// Conditions with their values, and the value if none holds.
    If(Vec<(Expr, Expr)>, Box<Expr>),
    Block(Vec<Statement>, Box<Expr>),
    /// `for targets in list with state = start { next }`.
    Fold {
        targets: Vec<Ident>,
        list: Box<Expr>,
        state: Ident,
        start: Box<Expr>,
        next: Box<Expr>,
    },
    Graph(Box<GraphExpr>),
    Type(Box<TypeExpr>),
    /// `items..`
    Spread(Box<Expr>),
    Wildcard,
    /// `~value`, with one unit of its last digit.
    Approximate {
        value: f64,
        unit: f64,
    },
    Bind(Ident, Box<Expr>),
    Typed(Box<Expr>, Box<TypeExpr>),
    Optional(Box<Expr>),
    Alternatives(Vec<Expr>),
    /// `pattern for each (names)`.
    Each(Box<Expr>, Vec<Ident>),
}

impl Expr {
    /// The name, if this is just one.
    pub fn as_name(&self) -> Option<Name> {
        match &self.kind {
            ExprKind::Path(path) if path.parts.len() == 1 => Some(path.joined),
            _ => None,
        }
    }

    /// The conditions that `and` joins.
    pub fn conjuncts(&self) -> Vec<&Expr> {
        match &self.kind {
            ExprKind::Binary(Operator::And, a, b) => [a.conjuncts(), b.conjuncts()].concat(),
            _ => vec![self],
        }
    }

    /// The first word of each path in it, at any depth.
    pub fn names(&self) -> Vec<Name> {
        let own = if let ExprKind::Path(path) = &self.kind { Some(path.parts[0]) } else { None };
        own.into_iter().chain(self.children().into_iter().flat_map(Expr::names)).collect()
    }

    /// The expressions directly inside it.
    pub fn children(&self) -> Vec<&Expr> {
        use ExprKind as K;
        match &self.kind {
            K::None | K::Bool(_) | K::Int(_) | K::Float(_) | K::Str(_) | K::Fresh | K::Path(_) => vec![],
            K::Wildcard | K::Approximate { .. } => vec![],
            K::Field(inner, _) | K::Negate(inner) | K::Not(inner) | K::Spread(inner) => vec![inner],
            K::Bind(_, inner) | K::Optional(inner) | K::Each(inner, _) => vec![inner],
            K::List(items) | K::Alternatives(items) => items.iter().collect(),
            K::Comprehension(item, clauses) => {
                clauses.iter().map(|(Clause::For(_, part) | Clause::If(part))| part).chain([&**item]).collect()
            }
            K::Call(callee, arguments) => {
                let values = arguments.iter().filter_map(|argument| match argument {
                    Argument::Positional(value) | Argument::Named(_, value) => Some(value),
                    Argument::Rest(..) => None,
                });
                [&**callee].into_iter().chain(values).collect()
            }
            K::Index(a, b) | K::Binary(_, a, b) => vec![a, b],
            K::Slice(list, start, end) => [list].into_iter().chain(start).chain(end).map(|part| &**part).collect(),
            K::If(arms, last) => arms.iter().flat_map(|(test, value)| [test, value]).chain([&**last]).collect(),
            K::Block(statements, last) => statements.iter().map(Statement::expr).chain([&**last]).collect(),
            K::Fold { list, start, next, .. } => vec![list, start, next],
            K::Graph(graph) => {
                let types = graph.params.iter().flat_map(|param| &param.ty).flat_map(TypeExpr::children);
                types.chain(graph.statements.iter().map(Statement::expr)).chain([&graph.result]).collect()
            }
            K::Type(ty) => ty.children(),
            K::Typed(inner, ty) => [&**inner].into_iter().chain(ty.children()).collect(),
        }
    }

    /// The names in an arithmetic expression, such as a declared dimension.
    pub fn arithmetic_names(&self) -> Vec<Ident> {
        match &self.kind {
            ExprKind::Binary(_, a, b) => [a.arithmetic_names(), b.arithmetic_names()].concat(),
            ExprKind::Negate(inner) => inner.arithmetic_names(),
            _ => self.as_name().map(|name| Ident { name, span: self.span }).into_iter().collect(),
        }
    }
}

impl Statement {
    pub fn expr(&self) -> &Expr {
        let (Statement::Let(_, expr) | Statement::Guard(expr) | Statement::Require(expr, _) | Statement::Assume(expr)) =
            self;
        expr
    }
}

impl TypeExpr {
    /// The expressions directly inside it.
    pub fn children(&self) -> Vec<&Expr> {
        let inner = self.container.iter().flat_map(|(_, inner)| inner.children());
        self.head.iter().chain(self.shape.iter().flatten()).chain(inner).collect()
    }

    /// The word that it starts with: `T` in `T[N]`, `axis` in `axis(x.rank)`.
    pub fn word(&self) -> Option<Name> {
        match &self.head.as_ref()?.kind {
            ExprKind::Call(callee, _) => callee.as_name(),
            _ => self.head.as_ref()?.as_name(),
        }
    }

    /// `x.rank` in `axis(x.rank)`.
    pub fn argument(&self) -> Option<&Expr> {
        match &self.head.as_ref()?.kind {
            ExprKind::Call(_, arguments) => match &arguments[..] {
                [Argument::Positional(argument)] => Some(argument),
                _ => None,
            },
            _ => None,
        }
    }
}

impl OpItem {
    pub fn has_trait(&self, wanted: Trait) -> bool {
        match wanted {
            Trait::Defined => matches!(self.definition, Definition::Body(_)),
            _ => self.traits.iter().any(|found| found.name == wanted.word()),
        }
    }

    pub fn operand(&self, name: Name) -> Option<(usize, &Param)> {
        self.operands.iter().enumerate().find(|(_, param)| param.name.name == name)
    }

    pub fn attr(&self, name: Name) -> Option<&Param> {
        self.attrs.iter().find(|param| param.name.name == name)
    }

    /// The parameter that takes the operand at `position`.
    pub fn operand_at(&self, position: usize) -> Option<&Param> {
        self.operands.get(position).or(self.operands.last().filter(|last| last.arity == Arity::Variadic))
    }

    /// How many results are neither optional nor a run.
    pub fn required_results(&self) -> usize {
        self.results.iter().filter(|(_, arity)| *arity == Arity::One).count()
    }

    /// Whether a call gives a list, however long.
    pub fn has_variadic_results(&self) -> bool {
        self.results.last().is_some_and(|(_, arity)| *arity == Arity::Variadic)
    }

    /// The operands by value, then the attributes: all that a pattern can ask for by name.
    pub fn valued_params(&self) -> impl Iterator<Item = &Param> {
        self.operands.iter().filter(|param| param.by_value).chain(&self.attrs)
    }
}

impl Param {
    /// Whether a call must give it.
    pub fn is_required(&self) -> bool {
        self.arity == Arity::One && self.default.is_none()
    }
}
