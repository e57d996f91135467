//! The language's operators, fields and built-in functions, on terms.
//!
//! Those that tell how a size is spelled, what a constant holds or who uses a value have no model: their answers may be
//! anything, even for equal arguments.
//!
//! This, `expression.rs`, `call.rs` and `ops.rs` are one recursion.

use rulec_dsl::ast::Operator;
use rulec_ir::Name;

use super::path::{Path, Source};
use super::term::{Halt, Head, Id, Sort, Step};

impl Path<'_> {
    pub fn field(&mut self, value: Id, field: Name) -> Step<Id> {
        let tensor = self.tensor(value)?;
        match field.as_str() {
            "shape" => Ok(tensor.shape),
            "rank" => Ok(self.terms.len(tensor.shape)),
            "size" => Ok(self.terms.make(Head::Product, &[tensor.shape])),
            "dtype" => self.mark_dtype(tensor.dtype).map(|()| tensor.dtype),
            _ => Err(Halt::Stuck),
        }
    }

    /// Notes that an unknown word is a dtype, and so makes a cast or a constant when it is called.
    pub fn mark_dtype(&mut self, dtype: Id) -> Step {
        let condition = self.terms.make(Head::Is("dtype"), &[dtype]);
        self.terms.assume(condition, true)
    }

    pub fn is_dtype(&mut self, word: Id) -> bool {
        let condition = self.terms.make(Head::Is("dtype"), &[word]);
        self.terms.holds(condition)
    }

    pub fn is_float(&mut self, dtype: Id) -> bool {
        let condition = self.terms.make(Head::Is("is_float"), &[dtype]);
        self.terms.holds(condition)
    }

    fn sort(&mut self, value: Id) -> Sort {
        let value = self.terms.simplify(value);
        self.terms.sort(value)
    }

    pub fn expect(&mut self, sort: Sort, values: &[Id]) -> Step {
        let fits = |&value: &Id| self.sort(value) == sort && !self.terms.has_run(value);
        values.iter().all(fits).then_some(()).ok_or(Halt::Stuck)
    }

    pub fn index(&mut self, list: Id, position: Id) -> Step<Id> {
        self.expect(Sort::Int, &[position])?;
        if self.sort(list) == Sort::Ints && !self.terms.has_run(list) {
            if let Some(back @ -8..0) = self.terms.as_int(position) {
                return Ok(self.terms.split_back(list, back.unsigned_abs() as usize)?.1[0]);
            }
            return Ok(self.terms.at(list, position));
        }
        let (items, at) = self.terms.items(list).zip(self.terms.as_int(position)).ok_or(Halt::Stuck)?;
        let at = if at < 0 { at.saturating_add(items.len() as i64) } else { at };
        usize::try_from(at).ok().and_then(|at| items.get(at).copied()).ok_or(Halt::Dead)
    }

    pub fn slice(&mut self, mut list: Id, from: Option<Id>, to: Option<Id>) -> Step<Id> {
        self.expect(Sort::Ints, &[list])?;
        if from.zip(to).is_some_and(|(from, _)| !self.terms.is_natural(from)) {
            return Err(Halt::Stuck);
        }
        for (head, bound) in [(Head::Take, to), (Head::Skip, from)] {
            let Some(bound) = bound else { continue };
            self.expect(Sort::Int, &[bound])?;
            if let Some(back @ -8..0) = self.terms.as_int(bound) {
                let length = self.terms.len(list);
                let is_long_enough = self.terms.at_least(length, -back);
                if self.ask(is_long_enough)? {
                    self.terms.split_back(list, back.unsigned_abs() as usize)?;
                }
            }
            list = self.terms.make(head, &[list, bound]);
        }
        Ok(list)
    }

    pub fn negate(&mut self, value: Id) -> Step<Id> {
        match self.terms.form(value) {
            Head::Tensor(_) => self.call_op("onnx.Neg".into(), vec![value], vec![]),
            Head::Float(bits) => Ok(self.terms.float(-f64::from_bits(bits))),
            _ => self.expect(Sort::Int, &[value]).map(|()| {
                let zero = self.terms.int(0);
                self.terms.subtract(zero, value)
            }),
        }
    }

    pub fn not(&mut self, value: Id) -> Step<Id> {
        if self.is_tensor(value) {
            return self.call_op("onnx.Not".into(), vec![value], vec![]);
        }
        self.expect(Sort::Word, &[value]).map(|()| self.terms.make(Head::Not, &[value]))
    }

    pub fn binary(&mut self, operator: Operator, a: Id, b: Id) -> Step<Id> {
        if operator == Operator::Ne {
            return self.binary(Operator::Eq, a, b).and_then(|equal| self.not(equal));
        }
        for (one, other) in [(a, b), (b, a)] {
            if operator == Operator::Eq && self.terms.form(one) == Head::None {
                return self.is_none(other).map(|is_none| self.terms.truth(is_none));
            }
        }
        if let Some(op) = operator.tensor_op().filter(|_| self.is_tensor(a) || self.is_tensor(b)) {
            (!self.is_none(a)? && !self.is_none(b)?).then_some(()).ok_or(Halt::Stuck)?;
            return self.call_op(op.into(), vec![a, b], vec![]);
        }
        match operator {
            Operator::Eq => self.equal(a, b),
            Operator::In => {
                for item in self.terms.items(b).ok_or(Halt::Stuck)? {
                    let equal = self.equal(a, item)?;
                    if self.ask(equal)? {
                        return Ok(self.terms.truth(true));
                    }
                }
                Ok(self.terms.truth(false))
            }
            Operator::Join => {
                let entries = [self.entries_of(a)?, self.entries_of(b)?].concat();
                Ok(self.terms.list(&entries))
            }
            _ if self.expect(Sort::Int, &[a, b]).is_ok() => self.integers(operator, a, b),
            _ => self.floats(operator, a, b),
        }
    }

    fn equal(&mut self, a: Id, b: Id) -> Step<Id> {
        // What is left of a constant's elements is kept only if the rule fixes them as a whole number.
        for (splat, value) in [(a, b), (b, a)] {
            if self.terms.form(splat) == Head::Splat && self.sort(value) == Sort::Int && self.is_over_reals() {
                let (splat, value) = (self.terms.simplify(splat), self.terms.simplify(value));
                let is_equal = self.flag()?;
                if is_equal {
                    self.terms.replace(splat, value)?;
                }
                return Ok(self.terms.truth(is_equal));
            }
        }
        let is_plain = |&value: &Id| matches!(self.sort(value), Sort::Int | Sort::Ints | Sort::Float | Sort::Word);
        if ![a, b].iter().all(is_plain) || self.terms.has_run(a) || self.terms.has_run(b) {
            return Err(Halt::Stuck);
        }
        Ok(self.terms.make(Head::Equal, &[a, b]))
    }

    fn integers(&mut self, operator: Operator, a: Id, b: Id) -> Step<Id> {
        let (excess, least) = match (operator, self.terms.as_int(a), self.terms.as_int(b)) {
            (Operator::Add, ..) => return Ok(self.terms.add(a, b)),
            (Operator::Sub, ..) => return Ok(self.terms.subtract(a, b)),
            (Operator::Mul, ..) => {
                let factors = self.terms.list(&[a, b]);
                return Ok(self.terms.make(Head::Product, &[factors]));
            }
            (Operator::Div, Some(a), Some(b @ 1..)) => return Ok(self.terms.int(a.div_euclid(b))),
            (Operator::Mod, Some(a), Some(b @ 1..)) => return Ok(self.terms.int(a.rem_euclid(b))),
            (Operator::Mod, ..) if self.terms.is_natural(b) => return self.modulo(a, b),
            (Operator::Ge, ..) => (self.terms.subtract(a, b), 0),
            (Operator::Gt, ..) => (self.terms.subtract(a, b), 1),
            (Operator::Le, ..) => (self.terms.subtract(b, a), 0),
            (Operator::Lt, ..) => (self.terms.subtract(b, a), 1),
            _ => return Err(Halt::Stuck),
        };
        Ok(self.terms.at_least(excess, least))
    }

    /// `b` is not negative, and 0 would be an error.
    fn modulo(&mut self, a: Id, b: Id) -> Step<Id> {
        self.terms.assume_at_least(b, 1)?;
        let remainder = self.terms.make(Head::Modulo, &[a, b]);
        let room = self.terms.subtract(b, remainder);
        self.terms.assume_at_least(room, 1).map(|()| remainder)
    }

    fn floats(&mut self, operator: Operator, a: Id, b: Id) -> Step<Id> {
        let (a, b) = self.terms.as_number(a).zip(self.terms.as_number(b)).ok_or(Halt::Stuck)?;
        Ok(self.terms.float(match operator {
            Operator::Add => a + b,
            Operator::Sub => a - b,
            Operator::Mul => a * b,
            Operator::Div => a / b,
            _ => return Err(Halt::Stuck),
        }))
    }

    pub fn builtin(&mut self, name: &'static str, arguments: &[Id]) -> Step<Id> {
        let zero = self.terms.int(0);
        Ok(match (name, arguments) {
            ("len", &[list]) => self.entries_of(list).map(|_| self.terms.len(list))?,
            ("range", &[to]) => self.builtin(name, &[zero, to])?,
            ("range", &[from, to]) => {
                self.expect(Sort::Int, arguments)?;
                let ascends = self.integers(Operator::Le, from, to)?;
                if self.ask(ascends)? { self.terms.make(Head::Range, arguments) } else { self.terms.list(&[]) }
            }
            ("reverse", &[_]) => {
                self.expect(Sort::Ints, arguments).map(|()| self.terms.make(Head::Reverse, arguments))?
            }
            ("sorted", &[_]) => {
                self.expect(Sort::Ints, arguments).map(|()| self.terms.make(Head::Sorted, arguments))?
            }
            ("zip", [_, ..]) => self.zip(arguments)?,
            ("min", &[list]) if self.terms.items(list).is_none() => {
                self.expect(Sort::Ints, arguments).map(|()| self.terms.make(Head::Least, arguments))?
            }
            ("product", &[_]) => {
                self.expect(Sort::Ints, arguments).map(|()| self.terms.make(Head::Product, arguments))?
            }
            ("sum", &[list]) => {
                let items = self.terms.items(list).ok_or(Halt::Stuck)?;
                self.expect(Sort::Int, &items)?;
                items.into_iter().fold(zero, |sum, item| self.terms.add(sum, item))
            }
            ("min" | "max", &[a, b]) => {
                self.expect(Sort::Int, arguments)?;
                let is_first = self.integers(if name == "min" { Operator::Le } else { Operator::Ge }, a, b)?;
                if self.ask(is_first)? { a } else { b }
            }
            ("min" | "max", &[list]) => {
                let items = self.terms.items(list).ok_or(Halt::Stuck)?;
                let (&first, rest) = items.split_first().ok_or(Halt::Dead)?;
                rest.iter().try_fold(first, |so_far, &item| self.builtin(name, &[so_far, item]))?
            }
            ("position", &[list, item]) => self.position(list, item)?,
            ("all", &[list]) => self.all(list)?,
            ("proven", &[condition]) if self.in_standard_op && self.sort(condition) == Sort::Word => condition,
            // It may be false of a condition that holds, so only a true answer teaches anything.
            ("proven", &[condition]) => {
                let is_proven = self.flag()?;
                if is_proven {
                    self.terms.assume(condition, true)?;
                }
                self.terms.truth(is_proven)
            }
            ("int", &[value]) if self.sort(value) == Sort::Int => value,
            ("int", &[condition]) => {
                self.expect(Sort::Word, arguments)?;
                self.ask(condition).map(|value| self.terms.int(value.into()))?
            }
            ("is_float" | "is_int" | "is_signed" | "bits", &[_]) => {
                self.expect(Sort::Word, arguments)?;
                self.terms.make(if name == "bits" { Head::Bits } else { Head::Is(name) }, arguments)
            }
            ("splat", &[tensor]) => match self.tensor(tensor)?.source {
                Source::Filled(flag) if matches!(self.terms.head(flag), Head::Bool(_)) => flag,
                _ => self.terms.make(Head::Splat, arguments),
            },
            _ => return Err(Halt::Stuck),
        })
    }

    fn zip(&mut self, lists: &[Id]) -> Step<Id> {
        let lists: Vec<Vec<Id>> =
            lists.iter().map(|&list| self.terms.items(list)).collect::<Option<_>>().ok_or(Halt::Stuck)?;
        lists.iter().all(|items| items.len() == lists[0].len()).then_some(()).ok_or(Halt::Stuck)?;
        let row = |at: usize| self.terms.list(&lists.iter().map(|items| items[at]).collect::<Vec<_>>());
        let rows: Vec<Id> = (0..lists[0].len()).map(row).collect();
        Ok(self.terms.list(&rows))
    }

    fn position(&mut self, list: Id, item: Id) -> Step<Id> {
        self.expect(Sort::Ints, &[list])?;
        self.expect(Sort::Int, &[item])?;
        if self.terms.form(item) == Head::Item {
            return Ok(self.terms.make(Head::Position, &[list, item]));
        }
        if let (Some(items), Some(wanted)) = (self.terms.items(list), self.terms.as_int(item)) {
            // A size that is known to equal a number may still be spelled as a symbol, which `position` goes by.
            let found = items.iter().position(|&own| self.terms.as_int(own) == Some(wanted));
            let is_permutation = self.terms.make(Head::Inverse, &[list]);
            if let Some(at) = found.filter(|_| self.terms.head(is_permutation) == Head::List) {
                return Ok(self.terms.int(at as i64));
            }
        }
        (self.terms.is_permutation(list) && self.terms.is_natural(item)).then_some(()).ok_or(Halt::Stuck)?;
        let inverse = self.terms.make(Head::Inverse, &[list]);
        Ok(self.terms.at(inverse, item))
    }

    fn all(&mut self, list: Id) -> Step<Id> {
        if self.terms.form(list) == Head::Each {
            return Ok(self.terms.make(Head::All, &[list]));
        }
        let items = self.terms.items(list).ok_or(Halt::Stuck)?;
        self.expect(Sort::Word, &items)?;
        for item in items {
            if !self.ask(item)? {
                return Ok(self.terms.truth(false));
            }
        }
        Ok(self.terms.truth(true))
    }

    /// Whether `all([item OPERATOR number for item in list])` is known.
    pub fn holds_for_all(&mut self, list: Id, operator: Operator, number: i64) -> bool {
        let (item, number) = (self.terms.atom(Head::Item), self.terms.int(number));
        self.terms.entries(list).into_iter().all(|entry| {
            let stretch = self.terms.parts(Head::Spread, entry).map(|[stretch]| stretch);
            let sole = stretch.map_or(Some(entry), |list| self.terms.parts(Head::Repeat, list).map(|[one, _]| one));
            let Ok(mut condition) = self.binary(operator, sole.unwrap_or(item), number) else { return false };
            if let (None, Some(stretch)) = (sole, stretch) {
                let values = self.each(condition, stretch);
                condition = self.terms.make(Head::All, &[values]);
            }
            self.terms.holds(condition)
        })
    }

    /// `dtype(x)`: a cast, or a scalar.
    pub fn convert(&mut self, dtype: Id, arguments: &[Id]) -> Step<Id> {
        let &[value] = arguments else { return Err(Halt::Stuck) };
        if self.is_tensor(value) {
            return self.call_op("onnx.Cast".into(), vec![value], vec![("to".into(), dtype)]);
        }
        let tensor = self.operand(value)?;
        let own = self.tensor(tensor)?.dtype;
        self.terms.equate(own, dtype).map(|()| tensor)
    }
}
