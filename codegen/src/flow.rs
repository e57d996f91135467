//! The control flow of a plan that is more than one list of launches. Plain data.
//!
//! Such a plan has *blocks*, which are straight plans, and steps that say when each runs. A tensor that outlives its
//! block lies in a *register*, which grows as it needs to. For `Range(0, ReduceMax(lengths), 1) < lengths`:
//!
//! ```text
//! Run       block 0 reads register 0, the input, and writes the maximum to register 1
//! Measure   register 1 gives the symbol ?0 its value
//! Run       block 1, whose sizes mention ?0, reads register 0 and writes the output to register 2
//! ```

use rulec_ir::{Dim, NodeName, Symbol};
use serde::{Deserialize, Serialize};

/// The number of a register. The first are the plan's inputs, which no step writes.
pub type Register = usize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    pub registers: usize,
    pub steps: Vec<Step>,
    /// Where each of the plan's outputs is after the last step.
    pub outputs: Vec<Register>,
}

/// The symbols that stand for one i64, which is `above - below`. One of the two is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub above: Symbol,
    /// With none, the plan is not for a run in which the number is negative.
    pub below: Option<Symbol>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Runs one of the plan's blocks, with a register for each of its inputs and outputs. None is in both lists.
    Run {
        block: usize,
        reads: Vec<Register>,
        writes: Vec<Register>,
    },
    /// Gives symbols their values from the i64 elements of a register, which `node` takes as sizes.
    Measure {
        from: Register,
        readings: Vec<Reading>,
        node: NodeName,
    },
    /// Works out all the sizes, and then gives each to its symbol.
    Bind(Vec<(Symbol, Dim)>),
    /// Writes the u64 from which one random op makes its numbers. With a seed, every session has the same series.
    Draw {
        to: Register,
        seed: Option<i64>,
    },
    Clear(Register),
    /// Puts the bytes of one register after those of another.
    Append {
        from: Register,
        to: Register,
    },
    Swap(Register, Register),
    /// The condition is one bool.
    Branch {
        condition: Register,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    Loop(Loop),
    /// The plan is not for a run that gets here, for this reason.
    GiveUp(String),
}

/// Repeats its body for as long as the counter is below the i64 in `trips`, and the bool in `go` holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loop {
    pub trips: Option<Register>,
    pub go: Option<Register>,
    /// Before each trip, it is set to the number of those that are done, as an i64.
    pub counter: Register,
    /// Comes before the first trip, if there is one.
    pub prelude: Vec<Step>,
    pub body: Vec<Step>,
    /// Gets the number of trips at the end.
    pub count: Option<Symbol>,
}

impl Step {
    /// Each register that it reads or writes, once for each time that it names it.
    pub fn visit_registers(&self, visit: &mut impl FnMut(Register)) {
        let (own, inner): (Vec<Register>, [&[Step]; 2]) = match self {
            Step::Run { reads, writes, .. } => ([&reads[..], writes].concat(), [&[], &[]]),
            Step::Measure { from: one, .. } | Step::Draw { to: one, .. } | Step::Clear(one) => (vec![*one], [&[], &[]]),
            Step::Append { from: a, to: b } | Step::Swap(a, b) => (vec![*a, *b], [&[], &[]]),
            Step::Branch { condition, then, otherwise } => (vec![*condition], [then, otherwise]),
            Step::Loop(Loop { trips, go, counter, prelude, body, .. }) => {
                ([*trips, *go, Some(*counter)].into_iter().flatten().collect(), [prelude, body])
            }
            Step::Bind(_) | Step::GiveUp(_) => return,
        };
        own.into_iter().for_each(&mut *visit);
        inner.into_iter().flatten().for_each(|step| step.visit_registers(visit));
    }
}

impl Reading {
    pub fn value(&self) -> Dim {
        &Dim::from(self.above) - &self.below.map_or(Dim::ZERO, Dim::from)
    }
}
