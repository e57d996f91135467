//! Routines: parts of kernels that are compiled once, however many kernels have them.
//!
//! A routine is written in place, and then cut out. What it reads from outside becomes its arguments, and so do the
//! sizes that it asks for, even fixed ones. So two products of different depths share their inner loops:
//!
//! ```text
//! written                          the kernel keeps        the routine
//! row = task * 6                   row = task * 6          row, depth, a = its arguments
//! routine { a[row * 384] .. }      call(row, 384, a)       a[row * depth] ..
//! ```

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Block, Builder, Expression, Kernel, Memory, Passed, Register, Statement};

impl Builder {
    /// Only for a CPU. The values that `body` takes from outside must be scalars, and it gives none back.
    pub fn routine(&self, body: impl FnOnce()) {
        let (first_own, was_in_routine) = (self.register_count(), self.in_routine.replace(true));
        let (mut body, _) = self.block(|| {
            body();
            vec![]
        });
        self.in_routine.set(was_in_routine);
        // An argument that it does not need would tell it from its equals.
        body.prune(&mut FxHashSet::default());
        let hoisted = self.hoist_arguments(&mut body);

        // Registers and arguments are numbered as they first appear, so that equal routines compare equal.
        let (mut registers, mut passed) = (IndexSet::new(), IndexSet::new());
        let mut arguments = IndexMap::new();
        body.edit(|statement| {
            for register in statement.registers() {
                let outer = hoisted.get(register).copied().or(Some(*register).filter(|at| at.index() < first_own));
                *register = Register(registers.insert_full(outer.unwrap_or(*register)).0 as u32);
                arguments.extend(outer.map(|outer| (*register, passed.insert_full(Passed::Scalar(outer)).0)));
            }
            for position in statement.addresses() {
                *position = passed.insert_full(Passed::Address(Memory::Argument(*position))).0;
            }
        });
        let reads = arguments.into_iter().map(|(own, position)| Statement::Let(own, Expression::Argument(position)));
        body.statements.splice(..0, reads);
        let types = registers.into_iter().map(|register| self.type_of(register)).collect();
        self.push(Statement::Call(Arc::new(Kernel { types, body, ..Kernel::default() }), Vec::from_iter(passed)));
    }

    /// Reads the kernel's arguments before `body` and not in it. Gives the register that now stands for each one's own.
    fn hoist_arguments(&self, body: &mut Block) -> FxHashMap<Register, Register> {
        let (mut by_position, mut hoisted) = (FxHashMap::default(), FxHashMap::default());
        body.retain(&mut |statement| {
            let Statement::Let(register, Expression::Argument(position)) = *statement else { return true };
            let first = by_position.entry(position).or_insert_with(|| {
                self.push(statement.clone());
                register
            });
            hoisted.insert(register, *first);
            false
        });
        hoisted
    }
}
