//! The steps of a plan as C statements, which call the functions of `steps.c`.

use rulec_codegen::{Loop, Register, Step};
use rulec_ir::OpError;

use super::terms::Terms;
use super::text::quoted;

/// The registers that a block reads, and those that it writes.
pub type Ports<'p> = [&'p [Register]; 2];

pub struct Writer<'t, 'p> {
    pub terms: &'t mut Terms,
    /// For each of the plan's blocks.
    pub ports: Vec<Ports<'p>>,
}

impl<'p> Writer<'_, 'p> {
    pub fn steps(&mut self, steps: &'p [Step]) -> Result<String, OpError> {
        steps.iter().map(|step| Ok(self.step(step)? + "\n")).collect()
    }

    fn step(&mut self, step: &'p Step) -> Result<String, OpError> {
        Ok(match step {
            Step::Run { block, reads, writes } => {
                self.ports[*block] = [reads, writes];
                format!("TRY(run_block(model, {}));", block + 1)
            }
            Step::Measure { from, readings, node } => {
                let lines = readings.iter().enumerate().map(|(position, reading)| {
                    let above = self.terms.measured(reading.above);
                    let below = reading.below.map_or(-1, |below| self.terms.measured(below));
                    let size = format!("integer(model, {from}, {position})");
                    format!("TRY(measure(model, {size}, {above}, {below}, {}));\n", quoted(node))
                });
                lines.collect()
            }
            Step::Bind(sizes) => {
                let (mut values, mut assignments) = (String::new(), String::new());
                for (position, (symbol, size)) in sizes.iter().enumerate() {
                    values += &format!("current(model)[{}], ", self.terms.of(size)?);
                    assignments +=
                        &format!("TRY(assign(model, {}, sizes[{position}]));\n", self.terms.measured(*symbol));
                }
                format!("{{\nint64_t sizes[] = {{{values}}};\n{assignments}}}")
            }
            Step::Draw { to, seed } => {
                let seed = seed.map_or("model->seed".into(), |seed| format!("{:#x}u", seed as u64));
                format!("TRY(draw(model, {to}, {seed}));")
            }
            Step::Clear(register) => format!("clear(model, {register});"),
            Step::Append { from, to } => format!("TRY(append(model, {from}, {to}));"),
            Step::Swap(a, b) => format!("swap(model, {a}, {b});"),
            Step::Branch { condition, then, otherwise } => {
                format!(
                    "if (holds(model, {condition})) {{\n{}}} else {{\n{}}}",
                    self.steps(then)?,
                    self.steps(otherwise)?
                )
            }
            Step::Loop(repeat) => self.repeat(repeat)?,
            Step::GiveUp(reason) => format!("return fail(RULEC_BAD_SHAPE, \"%s\", {});", quoted(reason)),
        })
    }

    /// An inner loop's variables hide those of the loop around it.
    fn repeat(&mut self, Loop { trips, go, counter, prelude, body, count }: &'p Loop) -> Result<String, OpError> {
        let trips = trips.map_or("INT64_MAX".into(), |trips| format!("integer(model, {trips}, 0)"));
        let go = go.map_or("true".into(), |go| format!("holds(model, {go})"));
        let (prelude, body) = (self.steps(prelude)?, self.steps(body)?);
        let count =
            count.map_or(String::new(), |count| format!("TRY(assign(model, {}, done));\n", self.terms.measured(count)));
        Ok(format!(
            "{{\nint64_t done = 0;\nfor (int64_t trips = {trips}; done < trips && {go}; done++) {{\n\
             if (done == 0) {{\n{prelude}}}\nTRY(set(model, {counter}, done));\n{body}}}\n{count}}}"
        ))
    }
}
