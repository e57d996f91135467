//! What verifying a rule comes to.

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It passed its tests, and holds for all ranks, sizes and counts. `scope` says for which values and dtypes.
    Proved { scope: String },
    /// It passed its tests, and holds for every instance within the bounds.
    Bounded { bounds: String },
    /// It held for this many samples. `unproved` says why an attempt at a proof came to nothing. For a rule with
    /// `for F is TRAIT`, `ops` is how many ops of that trait the samples had, and how many there are.
    Tested { instances: usize, ops: Option<(usize, usize)>, unproved: Option<String> },
    /// It is lossy, and nine in ten of this many samples are within `error`, which is within its tolerance.
    Measured { instances: usize, error: f64, tolerance: f64 },
    /// `test` is a counterexample, as a `test` item.
    Refuted { test: String },
    /// No instance could be found and run.
    Unknown { reason: String },
    /// It promises nothing that can be run.
    Exempt { reason: &'static str },
}

impl Verdict {
    pub const NAMES: [&str; 7] = ["proved", "bounded", "tested", "measured", "refuted", "unknown", "exempt"];

    /// Greater for one that promises less.
    pub(crate) fn doubt(&self) -> u8 {
        match self {
            Verdict::Exempt { .. } | Verdict::Proved { .. } => 0,
            Verdict::Bounded { .. } => 1,
            Verdict::Tested { .. } | Verdict::Measured { .. } => 2,
            Verdict::Unknown { .. } => 3,
            Verdict::Refuted { .. } => 4,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Verdict::Proved { .. } => "proved",
            Verdict::Bounded { .. } => "bounded",
            Verdict::Tested { .. } => "tested",
            Verdict::Measured { .. } => "measured",
            Verdict::Refuted { .. } => "refuted",
            Verdict::Unknown { .. } => "unknown",
            Verdict::Exempt { .. } => "exempt",
        }
    }
}
