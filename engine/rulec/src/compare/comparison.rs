//! What a comparison finds, as data, as text and as JSON.

use std::fmt;

use serde::Serialize;

/// How alike two models are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Likeness {
    /// They compute the same for all inputs, but for rounding.
    Equal,
    /// That could not be shown, but on one sample their outputs are within the tolerance.
    Close,
    /// Their inputs or outputs do not pair, or a sample tells them apart.
    Different,
    /// They could neither be shown equal nor be run.
    Unknown,
}

/// The result of [`compare`](crate::compare). Its text is what `rulec compare` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The answer.
    pub verdict: Likeness,
    /// What it rests on, in a line.
    pub reason: String,
    /// What only one of the models asks of its inputs. The verdict is for inputs that both take.
    pub conditions: Vec<String>,
    /// Each pair of outputs, if the models were run.
    pub outputs: Vec<OutputError>,
    /// The first place where they differ, if one was found.
    pub parting: Option<Parting>,
}

/// How far apart one output is.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OutputError {
    /// Its name in the first model.
    pub name: String,
    /// The largest difference, as a share of the largest value. It is infinite if shapes, NaNs or infinities differ.
    pub error: f64,
    /// The most that counts as close.
    pub tolerance: f64,
}

/// Where two models part.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Parting {
    /// The node of the first model.
    pub first: PartingNode,
    /// The node of the second model.
    pub second: PartingNode,
    /// How the two nodes differ, where that is in an op, an attribute or a weight.
    pub causes: Vec<String>,
    /// How far apart their results are, measured as for an output, if they could be run.
    pub error: Option<f64>,
}

/// A node of one of the models.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PartingNode {
    /// Its own name, or else that of its result, or else one such as `Add_2` for the second `Add` with neither.
    pub name: String,
    /// Such as `onnx.Add`.
    pub op: String,
}

impl Comparison {
    pub(super) fn new(verdict: Likeness, reason: impl Into<String>) -> Comparison {
        Comparison { verdict, reason: reason.into(), conditions: vec![], outputs: vec![], parting: None }
    }

    /// What `rulec compare --json` prints. An infinite error is `null`.
    pub fn to_json(&self) -> String {
        format!("{:#}", serde_json::json!(self))
    }
}

fn distance(error: f64) -> String {
    match error {
        0.0 => "the same on this sample".into(),
        f64::INFINITY => "other shapes, NaNs or infinities".into(),
        _ => format!("off by {error:.1e} of the largest value"),
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", format!("{:?}", self.verdict).to_lowercase(), self.reason)?;
        self.conditions.iter().try_for_each(|condition| writeln!(f, "  {condition}"))?;
        for OutputError { name, error, .. } in &self.outputs {
            writeln!(f, "  output `{name}`: {}", distance(*error))?;
        }
        let Some(Parting { first, second, causes, error }) = &self.parting else { return Ok(()) };
        writeln!(f, "they first part at")?;
        writeln!(f, "  first:   `{}` ({})", first.name, first.op)?;
        writeln!(f, "  second:  `{}` ({})", second.name, second.op)?;
        causes.iter().try_for_each(|cause| writeln!(f, "  cause:   {cause}"))?;
        error.map_or(Ok(()), |error| writeln!(f, "  results: {}", distance(error)))
    }
}
