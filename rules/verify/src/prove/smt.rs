//! Terms in SMT-LIB. An op whose meaning is not spelled out is an uninterpreted function.

use std::collections::BTreeSet;

use num_rational::BigRational;
use num_traits::Signed;
use rulec_ir::{Binary, Compare, DType, OpError, Unary, refuse};

use super::query::Query;
use super::term::{Op, Term, holds, ieee};

/// What a float is. Integers and bools are bit-vectors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Floats {
    Ieee,
    Reals,
}

fn width(dtype: DType) -> usize {
    if dtype == DType::Bool { 1 } else { dtype.bits() }
}

fn vector(dtype: DType, value: i128) -> String {
    format!("(_ bv{} {})", value & ((1 << width(dtype)) - 1), width(dtype))
}

fn to_fp(dtype: DType) -> String {
    let (exponent, significand) = ieee(dtype).unwrap_or_default();
    format!("(_ to_fp {exponent} {significand})")
}

fn double(value: f64) -> String {
    format!("((_ to_fp 11 53) {})", vector(DType::F64, value.to_bits().into()))
}

/// Commands that are satisfiable only if the two terms can differ. Variable `n` is `vn`.
pub fn script(query: &Query, floats: Floats) -> Result<String, OpError> {
    let dtype = query.terms[query.left].dtype;
    let mut encoder = Encoder { terms: &query.terms, floats, dtype, declarations: BTreeSet::new() };
    let mut definitions = String::new();
    for (id, term) in query.terms.iter().enumerate() {
        definitions += &format!("(let ((t{id} {}))\n", encoder.term(term)?);
    }
    let assumed: String = query.assumptions.iter().map(|id| format!(" (= t{id} #b1)")).collect();
    let declarations: String = encoder.declarations.into_iter().collect();
    let (left, right, ends) = (query.left, query.right, ")".repeat(query.terms.len()));
    Ok(format!("{declarations}(assert {definitions}(and (not (= t{left} t{right})){assumed}){ends})\n"))
}

struct Encoder<'t> {
    terms: &'t [Term],
    floats: Floats,
    /// That of the result.
    dtype: DType,
    declarations: BTreeSet<String>,
}

impl Encoder<'_> {
    fn sort(&self, dtype: DType) -> Result<String, OpError> {
        Ok(match ieee(dtype) {
            Some(_) if self.floats == Floats::Reals => "Real".into(),
            Some((exponent, significand)) => format!("(_ FloatingPoint {exponent} {significand})"),
            None if dtype.is_int() || dtype == DType::Bool => format!("(_ BitVec {})", width(dtype)),
            None => refuse!(OpError::Unsupported, "the prover does not model arithmetic in {dtype}"),
        })
    }

    fn term(&mut self, term: &Term) -> Result<String, OpError> {
        let (dtype, sort) = (term.dtype, self.sort(term.dtype)?);
        let names: Vec<String> = term.arguments.iter().map(|id| format!("t{id}")).collect();
        let from = term.arguments.last().map_or(dtype, |&id| self.terms[id].dtype);
        let is_ieee = dtype.is_float() && self.floats == Floats::Ieee;
        let spelled = match (term.op, &names[..]) {
            (Op::Variable(number), _) if is_ieee => {
                self.declarations.insert(format!("(declare-const v{number} (_ BitVec {}))\n", width(dtype)));
                Some(format!("({} v{number})", to_fp(dtype)))
            }
            (Op::Variable(number), _) => {
                self.declarations.insert(format!("(declare-const v{number} {sort})\n"));
                Some(format!("v{number}"))
            }
            (Op::Constant(bits), _) if is_ieee => Some(format!("({} {})", to_fp(dtype), vector(dtype, bits.into()))),
            (Op::Constant(bits), _) if !dtype.is_float() => Some(vector(dtype, bits.into())),
            (Op::Select, [condition, a, b]) => Some(format!("(ite (= {condition} #b1) {a} {b})")),
            _ if !from.is_float() && !dtype.is_float() => integer(term.op, from, dtype, &names),
            _ if self.floats == Floats::Ieee => float(term.op, from, dtype, &names),
            // These tell NaN from numbers, which the reals cannot.
            _ if !dtype.is_float() => refuse!(OpError::Unsupported, "a float decides a value of type {dtype}"),
            (Op::Constant(_), _) => match term.number().and_then(BigRational::from_float) {
                Some(value) => {
                    let magnitude = format!("(/ {}.0 {}.0)", value.numer().abs(), value.denom());
                    Some(if value.is_negative() { format!("(- {magnitude})") } else { magnitude })
                }
                None => refuse!(OpError::Unsupported, "a constant is not a real number"),
            },
            (Op::Cast, [x]) => (holds(dtype, from) || from.is_float() && holds(dtype, self.dtype)).then(|| x.clone()),
            _ => real(term.op, &names).filter(|_| holds(dtype, self.dtype)),
        };
        if let Some(text) = spelled {
            return Ok(text);
        }
        let sorts = term.arguments.iter().map(|&id| self.sort(self.terms[id].dtype)).collect::<Result<Vec<_>, _>>()?;
        let function = format!("|{:?} {} {from} {dtype}|", term.op, names.len());
        self.declarations.insert(format!("(declare-fun {function} ({}) {sort})\n", sorts.join(" ")));
        Ok(format!("({function} {})", names.join(" ")))
    }
}

/// Folds with an expression in `a` and `b`.
fn chain(names: &[String], step: &str) -> String {
    names[1..].iter().fold(names[0].clone(), |a, b| format!("(let ((a {a}) (b {b})) {step})"))
}

fn truth(condition: String) -> String {
    format!("(ite {condition} #b1 #b0)")
}

fn integer(op: Op, from: DType, to: DType, names: &[String]) -> Option<String> {
    let (x, all, zero) = (&names[0], names.join(" "), vector(from, 0));
    let sign = if from.is_signed_int() { "s" } else { "u" };
    Some(match op {
        Op::Unary(Unary::Not) => format!("(bvnot {x})"),
        Op::Binary(Binary::And) => format!("(bvand {all})"),
        Op::Binary(Binary::Or) => format!("(bvor {all})"),
        Op::Binary(Binary::Xor) => format!("(bvxor {all})"),
        Op::Binary(Binary::Min) => chain(names, &format!("(ite (bv{sign}lt a b) a b)")),
        Op::Binary(Binary::Max) => chain(names, &format!("(ite (bv{sign}lt a b) b a)")),
        Op::Compare(Compare::Eq) => truth(format!("(= {all})")),
        Op::Compare(Compare::Lt) => truth(format!("(bv{sign}lt {all})")),
        Op::Compare(Compare::Le) => truth(format!("(bv{sign}le {all})")),
        Op::Cast if to == DType::Bool => truth(format!("(distinct {x} {zero})")),
        Op::Cast if width(to) <= width(from) => format!("((_ extract {} 0) {x})", width(to) - 1),
        Op::Cast if from.is_signed_int() => format!("((_ sign_extend {}) {x})", width(to) - width(from)),
        Op::Cast => format!("((_ zero_extend {}) {x})", width(to) - width(from)),
        _ if from == DType::Bool => return None,
        Op::Unary(Unary::Neg) => format!("(bvneg {x})"),
        Op::Unary(Unary::Abs) => format!("(ite (bv{sign}lt {x} {zero}) (bvneg {x}) {x})"),
        Op::Binary(Binary::Add) => format!("(bvadd {all})"),
        Op::Binary(Binary::Mul) => format!("(bvmul {all})"),
        Op::Binary(Binary::Div) => chain(names, &format!("(ite (= b {zero}) {zero} (bv{sign}div a b))")),
        Op::Binary(Binary::Rem) => chain(names, &format!("(ite (= b {zero}) {zero} (bv{sign}rem a b))")),
        Op::Binary(Binary::Shl) => format!("(bvshl {all})"),
        Op::Binary(Binary::Shr) if from.is_signed_int() => format!("(bvashr {all})"),
        Op::Binary(Binary::Shr) => format!("(bvlshr {all})"),
        _ => return None,
    })
}

fn float(op: Op, from: DType, to: DType, names: &[String]) -> Option<String> {
    let (x, all) = (&names[0], names.join(" "));
    // The evaluator rounds to f32 first. That can show only in bf16, whose subnormals are those of f32.
    let rounded = |function: &str| match to {
        DType::BF16 => {
            chain(names, &format!("({0} RNE ({function} RNE ({1} RNE a) ({1} RNE b)))", to_fp(to), to_fp(DType::F32)))
        }
        _ => format!("({function} RNE {all})"),
    };
    let extreme = |first: &str| chain(names, &format!("(ite (fp.isNaN a) a (ite (fp.isNaN b) b (ite {first} a b)))"));
    Some(match op {
        Op::Unary(Unary::Neg) => format!("(fp.neg {x})"),
        Op::Unary(Unary::Abs) => format!("(fp.abs {x})"),
        Op::Unary(Unary::Floor) => format!("(fp.roundToIntegral RTN {x})"),
        Op::Unary(Unary::Ceil) => format!("(fp.roundToIntegral RTP {x})"),
        Op::Unary(Unary::Round) => format!("(fp.roundToIntegral RNE {x})"),
        Op::Unary(Unary::Sqrt) => format!("(fp.sqrt RNE {x})"),
        Op::Binary(Binary::Add) => format!("(fp.add RNE {all})"),
        Op::Binary(Binary::Mul) => rounded("fp.mul"),
        Op::Binary(Binary::Div) => rounded("fp.div"),
        Op::Binary(Binary::Min) => extreme("(or (fp.lt a b) (and (fp.eq a b) (fp.isNegative a)))"),
        Op::Binary(Binary::Max) => extreme("(or (fp.gt a b) (and (fp.eq a b) (fp.isPositive a)))"),
        Op::Compare(Compare::Eq) => truth(format!("(fp.eq {all})")),
        Op::Compare(Compare::Lt) => truth(format!("(fp.lt {all})")),
        Op::Compare(Compare::Le) => truth(format!("(fp.leq {all})")),
        Op::Cast if to == DType::Bool => truth(format!("(not (fp.isZero {x}))")),
        Op::Cast if from.is_float() && to.is_float() => format!("({} RNE {x})", to_fp(to)),
        // Through f64, where no integer overflows. Wider integers would be rounded twice.
        Op::Cast if to.is_float() && (width(from) <= 32 || matches!(to, DType::F32 | DType::F64)) => {
            let extend = if from.is_signed_int() { "sign_extend" } else { "zero_extend" };
            let via = if width(from) <= 32 { DType::F64 } else { to };
            format!("({} RNE ({} RNE ((_ {extend} {}) {x})))", to_fp(to), to_fp(via), 66 - width(from))
        }
        Op::Cast => {
            let (least, greatest) = to.int_range()?;
            let convert = format!("(_ fp.to_{}bv {})", if to.is_signed_int() { "s" } else { "u" }, width(to));
            let inside =
                format!("(ite (fp.geq a {}) {} ({convert} RTZ a))", double(greatest as f64), vector(to, greatest));
            let number = format!("(ite (fp.leq a {}) {} {inside})", double(least as f64), vector(to, least));
            format!("(let ((a ((_ to_fp 11 53) RNE {x}))) (ite (fp.isNaN a) {} {number}))", vector(to, 0))
        }
        _ => return None,
    })
}

fn real(op: Op, names: &[String]) -> Option<String> {
    let (x, all) = (&names[0], names.join(" "));
    Some(match op {
        Op::Unary(Unary::Neg) => format!("(- {x})"),
        Op::Unary(Unary::Abs) => format!("(ite (< {x} 0.0) (- {x}) {x})"),
        Op::Binary(Binary::Add) => format!("(+ {all})"),
        Op::Binary(Binary::Mul) => format!("(* {all})"),
        Op::Binary(Binary::Div) => format!("(/ {all})"),
        Op::Binary(Binary::Min) => chain(names, "(ite (< a b) a b)"),
        Op::Binary(Binary::Max) => chain(names, "(ite (< a b) b a)"),
        Op::Products => {
            format!("(+ 0.0{})", names.chunks(2).map(|pair| format!(" (* {})", pair.join(" "))).collect::<String>())
        }
        _ => return None,
    })
}
