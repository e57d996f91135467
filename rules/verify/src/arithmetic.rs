//! What a rounding rule owes when both its sides are plain arithmetic on elements.
//!
//! Every runtime computes such a formula to the same bits, so models rely on them: `Ceil(x * 14 / 6)` on a quotient
//! that is exact, `Log(x + 1 + 1e-8)` on a sum that cancels first. Run in `f64`, regrouping either looks harmless, so
//! this runs both sides in their own dtypes. Sums over an axis, products of matrices and transcendental functions
//! differ between runtimes anyway, and a rule that has one is not judged here.

use rulec_ir::{Binary, Core, DType, Datum, OpError, Unary};

use crate::values::floats;

/// How much of a run was rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rounding {
    #[default]
    Nothing,
    /// Only the latest step.
    Result,
    /// A step that others have followed.
    Steps,
    /// It is no plain arithmetic, or has left the range of its dtype, or is too wide to be checked in `f64`.
    Unknown,
}

/// Whether a primitive on floats is no plain arithmetic.
pub fn differs_between_runtimes(core: &Core) -> bool {
    match core {
        Core::Unary(op) => {
            !matches!(op, Unary::Sqrt | Unary::Neg | Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Round)
        }
        Core::Binary(op) => *op == Binary::Pow,
        Core::Reduce { .. } | Core::Scan { .. } | Core::Pool { .. } | Core::Dot(_) | Core::Conv { .. } => true,
        _ => false,
    }
}

impl Rounding {
    /// Adds a primitive that gave `result`. `widely` computes it again in `f64`.
    pub fn after(
        self,
        core: &Core,
        reads: &[Datum],
        result: &Datum,
        widely: impl FnOnce() -> Result<Datum, OpError>,
    ) -> Rounding {
        let is_float = |datum: &Datum| datum.ty().dtype().is_some_and(DType::is_float);
        match core {
            _ if !is_float(result) && !reads.iter().any(is_float) => return self,
            Core::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div) | Core::Unary(Unary::Sqrt) => {}
            Core::Cast { to } if to.is_float() => {}
            Core::Unary(Unary::Neg) => return self,
            // These do not round, but may turn an earlier error into a larger one.
            Core::Unary(Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Round)
            | Core::Binary(Binary::Min | Binary::Max | Binary::Rem)
            | Core::Compare(_)
            | Core::Cast { .. } => return self.followed(),
            _ if differs_between_runtimes(core) => return Rounding::Unknown,
            _ => return self,
        }
        let least = match result.ty().dtype() {
            Some(DType::F16) => 2f64.powi(-14),
            Some(DType::F32 | DType::BF16) => f32::MIN_POSITIVE.into(),
            _ => return Rounding::Unknown,
        };
        let Some((own, wide)) = floats(result).zip(widely().ok().as_ref().and_then(floats)) else {
            return Rounding::Unknown;
        };
        // A term so small that even `f64` loses it is rounded away too.
        let adds = matches!(core, Core::Binary(Binary::Add | Binary::Sub));
        let terms: Vec<Vec<f64>> = reads.iter().filter(|_| adds).filter_map(floats).collect();
        let absorbs = |at: usize| {
            let [a, b] = &terms[..] else { return false };
            let (a, b) = (a[at].abs(), b[at].abs());
            a != 0.0 && b != 0.0 && a.min(b) < a.max(b) * f64::from(f32::EPSILON).powi(2)
        };
        let of_element = |at: usize| match (own[at], wide[at]) {
            (_, wide) if !wide.is_finite() => Rounding::Nothing,
            (own, wide) if !own.is_finite() || wide != 0.0 && own.abs() < least => Rounding::Unknown,
            (own, wide) if own != wide || absorbs(at) => Rounding::Result,
            _ => Rounding::Nothing,
        };
        (0..own.len()).map(of_element).fold(self.followed(), Rounding::max)
    }

    fn followed(self) -> Rounding {
        if self == Rounding::Result { Rounding::Steps } else { self }
    }
}
