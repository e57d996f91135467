//! Small edits to the text of a rule, and of the functions and patterns of its file that it uses.

use std::hash::BuildHasher;
use std::ops::Range;

use itertools::Itertools;
use rulec_dsl::ast::{Argument, Expr, ExprKind, Item, Operator, Statement};
use rulec_dsl::{ItemKey, ItemKind, Library, Namespace, Trait};
use rustc_hash::FxBuildHasher;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Condition,
    Operands,
    Constant,
    Axis,
}

#[derive(Clone)]
pub struct Mutant {
    pub rule: &'static str,
    pub kind: Kind,
    /// As `equivalent.txt` has it.
    pub title: String,
    path: String,
    range: Range<usize>,
    text: String,
}

impl Mutant {
    /// The standard library with this edit, unless that does not pass the checker.
    pub fn library(&self) -> Option<(Library, ItemKey)> {
        let mut files = rulec_stdlib::FILES.to_vec();
        let at = files.iter().position(|(path, _)| self.path.ends_with(path)).unwrap();
        let mut text = files[at].1.to_string();
        text.replace_range(self.range.clone(), &self.text);
        files[at].1 = &text;
        let library = Library::new(&files);
        let file = library.standard_files()[at];
        let key = library.items(file).find(|key| key.kind == ItemKind::Rule && key.name == self.rule)?;
        library.check(file).is_empty().then_some((library, key))
    }
}

struct Mutator<'l> {
    library: &'l Library,
    rule: ItemKey,
    /// The rule, and then what it uses.
    items: Vec<ItemKey>,
    item: ItemKey,
    mutants: Vec<Mutant>,
}

fn conjuncts(expr: &Expr) -> Vec<&Expr> {
    match &expr.kind {
        ExprKind::Binary(Operator::And, a, b) => [conjuncts(a), conjuncts(b)].concat(),
        _ => vec![expr],
    }
}

impl<'l> Mutator<'l> {
    fn source(&self, expr: &Expr) -> &'l str {
        self.library.source(self.item, expr.span)
    }

    /// Replaces `old`. `context` tells the place from others with the same text.
    fn add(&mut self, kind: Kind, context: &Expr, old: &Expr, text: String) {
        let line = |text: &str| text.split_whitespace().join(" ");
        let mut changed = self.source(context).to_string();
        changed.replace_range(old.span.start - context.span.start..old.span.end - context.span.start, &text);
        let mut title = format!("{}: {} -> {}", self.rule.name, line(self.source(context)), line(&changed));
        let repeats = self.mutants.iter().filter(|other| other.title.starts_with(&title)).count();
        title += &if repeats > 0 { format!(" #{}", repeats + 1) } else { String::new() };
        let (start, path) = (self.library.range(self.item).start, self.library.path(self.item.file).to_string());
        let range = start + old.span.start..start + old.span.end;
        self.mutants.push(Mutant { rule: self.rule.name.as_str(), kind, title, path, range, text });
    }

    fn swap(&mut self, whole: &Expr, a: &Expr, b: &Expr) {
        let (text, start) = (self.source(whole), whole.span.start);
        let parts = [
            &text[..a.span.start - start],
            self.source(b),
            &text[a.span.end - start..b.span.start - start],
            self.source(a),
            &text[b.span.end - start..],
        ];
        if parts[1] != parts[3] {
            self.add(Kind::Operands, whole, whole, parts.concat());
        }
    }

    /// How many users a tensor has cannot bear on its value, so such a condition is left alone.
    fn drop_conditions(&mut self, condition: &Expr) {
        for part in conjuncts(condition) {
            if !self.source(part).ends_with(".users == 1") {
                self.add(Kind::Condition, part, part, "true".into());
            }
        }
    }

    fn resolve(&self, callee: &Expr) -> Option<ItemKey> {
        let ExprKind::Path(path) = &callee.kind else { return None };
        self.library.resolve(self.item.file, Namespace::Callable, path.joined)
    }

    fn call(&mut self, whole: &Expr, callee: &Expr, arguments: &[Argument]) {
        let key = self.resolve(callee);
        let is_new =
            |key: &ItemKey| key.kind != ItemKind::Op && key.file == self.rule.file && !self.items.contains(key);
        self.items.extend(key.filter(is_new));
        let commutes = key
            .is_some_and(|key| key.kind == ItemKind::Op && self.library.op_is(key.op_name(), Trait::Commutative))
            || ["min", "max"].contains(&self.source(callee));
        for pair in arguments.windows(2).filter(|_| !commutes) {
            if let [Argument::Positional(a), Argument::Positional(b)] = pair {
                self.swap(whole, a, b);
            }
        }
        for argument in arguments {
            let Argument::Named(label, value) = argument else { continue };
            let changed = match (label.name.as_str(), self.source(value)) {
                (_, "_") => continue,
                ("axis", "0") => "1".into(),
                ("axis", _) => "0".into(),
                ("axes", "[0]") => "[1]".into(),
                ("axes", _) => "[0]".into(),
                ("perm", own) => format!("reverse({own})"),
                _ => continue,
            };
            self.add(Kind::Axis, whole, value, changed);
        }
    }

    fn visit(&mut self, expr: &Expr, parent: &Expr) {
        use Operator::{Div, Ge, Gt, Join, Le, Lt, Mod, Sub};
        match &expr.kind {
            ExprKind::Binary(Operator::Eq, a, _) if self.source(a).ends_with(".users") => return,
            ExprKind::Int(value) => self.add(Kind::Constant, parent, expr, value.wrapping_add(1).to_string()),
            ExprKind::Float(value) => self.add(Kind::Constant, parent, expr, format!("{:?}", value * 1.25)),
            ExprKind::Approximate { value, .. } => {
                self.add(Kind::Constant, parent, expr, format!("~{:.6}", value * 1.01))
            }
            ExprKind::Bool(value) => self.add(Kind::Constant, parent, expr, (!value).to_string()),
            ExprKind::Binary(Sub | Div | Mod | Join | Lt | Le | Gt | Ge, a, b) => self.swap(expr, a, b),
            ExprKind::Call(callee, arguments) => self.call(expr, callee, arguments),
            _ => {}
        }
        let context = if matches!(expr.kind, ExprKind::Negate(_) | ExprKind::List(_)) { parent } else { expr };
        expr.children().into_iter().for_each(|child| self.visit(child, context));
    }

    fn item(&mut self) {
        match self.library.parse(self.item) {
            Ok(Item::Rule(rule)) => {
                for statement in &rule.statements {
                    if let Statement::Guard(condition) = statement {
                        self.drop_conditions(condition);
                    }
                }
                let parts = rule.roots.iter().chain(rule.statements.iter().map(Statement::expr));
                parts.chain([&rule.replacement]).for_each(|part| self.visit(part, part));
            }
            Ok(Item::Fn(function) | Item::Pattern(function)) => {
                if conjuncts(&function.body).len() > 1 {
                    self.drop_conditions(&function.body);
                }
                self.visit(&function.body, &function.body);
            }
            _ => {}
        }
    }
}

/// One mutant of each kind that the rule has, drawn by `seed`. Edits to other rules do not change the draw.
pub fn draw(library: &Library, rule: ItemKey, seed: u64) -> Vec<Mutant> {
    let mut mutator = Mutator { library, rule, items: vec![rule], item: rule, mutants: vec![] };
    for at in 0.. {
        let Some(&item) = mutator.items.get(at) else { break };
        mutator.item = item;
        mutator.item();
    }
    mutator.mutants.sort_by_key(|mutant| FxBuildHasher.hash_one((seed, &mutant.title)));
    let first = |kind| mutator.mutants.iter().find(|mutant| mutant.kind == kind && mutant.library().is_some());
    [Kind::Condition, Kind::Operands, Kind::Constant, Kind::Axis].into_iter().filter_map(first).cloned().collect()
}
