//! Standard functions whose bodies are not run, because they go by how sizes are spelled or filter a list of unknown
//! length. What they give is trusted, as the models of ops are.
//!
//! This, `expression.rs`, `builtins.rs`, `call.rs` and `ops.rs` are one recursion.

use rulec_dsl::ItemKey;
use rulec_dsl::ast::Operator;

use super::path::{Path, Source};
use super::term::{Halt, Head, Id, Sort, Step};
use crate::general::is_plain_function;

const SUMMARISED: [&str; 5] = ["with_shape", "distinct", "reshaped", "broadcast_to", "without"];

impl Path<'_> {
    pub fn has_summary(&self, key: ItemKey) -> bool {
        self.library.is_standard(key.file) && SUMMARISED.contains(&key.name.as_str())
    }

    /// `None` if the function's body is to be run.
    pub fn summarised(&mut self, key: ItemKey, arguments: &[Id]) -> Option<Step<Id>> {
        if !self.has_summary(key) {
            return self.unopened(key, arguments).map(Ok);
        }
        let is_shape =
            |this: &mut Self, x: Id, shape: Id| this.is_tensor(x) && this.expect(Sort::Ints, &[shape]).is_ok();
        Some(match (key.name.as_str(), arguments) {
            ("with_shape", &[x, shape]) => self.with_shape(x, shape),
            ("distinct", &[list]) => self.distinct(list),
            ("reshaped", &[x, shape]) if is_shape(self, x, shape) => self.reshape(x, shape),
            ("broadcast_to", &[x, shape]) if is_shape(self, x, shape) => {
                self.tensor(x).map(|tensor| self.add(tensor.dtype, shape, Source::Broadcast(x)))
            }
            ("without", &[list, dropped])
                if self.expect(Sort::Ints, arguments).is_ok()
                    && self.terms.items(list).is_none()
                    && let Some(&[axis]) = self.terms.items(dropped).as_deref() =>
            {
                Ok(self.terms.make(Head::Without, &[list, axis]))
            }
            _ => return None,
        })
    }

    /// At a depth that does not look into functions: any tensor, but the same one for the same arguments.
    fn unopened(&mut self, key: ItemKey, arguments: &[Id]) -> Option<Id> {
        let arguments = self.terms.list(arguments);
        let is_closed = !self.depth.functions && !self.terms.frozen && self.may_remember(arguments);
        (is_closed && is_plain_function(self.library, key)).then_some(())?;
        Some(self.recalled(key, arguments).unwrap_or_else(|| {
            let result = self.any_tensor(Source::Leaf);
            self.results.push((key, arguments, result));
            result
        }))
    }

    fn distinct(&mut self, list: Id) -> Step<Id> {
        self.expect(Sort::Ints, &[list])?;
        let is_distinct = self.flag()?;
        // It may be true of two spellings of one size, but is learnt only for the sake of lists of axes.
        if is_distinct {
            let condition = self.terms.make(Head::Is("distinct"), &[list]);
            self.terms.assume(condition, true)?;
        }
        Ok(self.terms.truth(is_distinct))
    }

    /// A reshape. It gives the shape that was asked for if that has as many elements.
    fn with_shape(&mut self, x: Id, shape: Id) -> Step<Id> {
        let tensor = self.tensor(x)?;
        let is_shape = self.expect(Sort::Ints, &[shape]).is_ok();
        let drops_ones = self.terms.parts(Head::Skip, shape).is_some_and(|[whole, count]| {
            let dropped = self.terms.make(Head::Take, &[whole, count]);
            self.terms.same(whole, tensor.shape) && self.holds_for_all(dropped, Operator::Eq, 1)
        });
        if is_shape && drops_ones {
            return Ok(self.add(tensor.dtype, shape, Source::Broadcast(x)));
        }
        let fits = is_shape && {
            let [before, after] = [tensor.shape, shape].map(|shape| self.terms.make(Head::Product, &[shape]));
            let [old, new] = [tensor.shape, shape].map(|shape| self.terms.entries(shape));
            before == after || new.is_empty() || self.terms.have_same_product(&old, &new)
        };
        let shape = if fits { shape } else { self.terms.fresh(Sort::Naturals) };
        self.reshape(x, shape)
    }

    /// `x` in a shape that is known to have as many elements.
    pub fn reshape(&mut self, x: Id, shape: Id) -> Step<Id> {
        let tensor = self.tensor(x)?;
        if self.terms.frozen {
            return Err(Halt::Stuck);
        }
        if !self.terms.has_run(shape) && !self.terms.has_run(tensor.shape) {
            self.terms.reshapes.push([tensor.shape, shape]);
        }
        Ok(self.add(tensor.dtype, shape, Source::Reshape(x)))
    }
}
