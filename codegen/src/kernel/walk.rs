//! Goes through the statements of a kernel for a CPU, and through what each of them names.

use rustc_hash::FxHashSet;

use super::{Access, Block, Expression, Loop, Memory, Passed, Register, Statement};

impl Block {
    /// Gives `visit` each statement, and then those that it holds.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Statement)) {
        for statement in &self.statements {
            visit(statement);
            match statement {
                Statement::Loop(repeat) => repeat.body.walk(visit),
                Statement::If { arms, .. } => arms.iter().for_each(|arm| arm.walk(visit)),
                _ => {}
            }
        }
    }

    /// The same, and drops those for which `keep` is false.
    pub(super) fn retain(&mut self, keep: &mut impl FnMut(&mut Statement) -> bool) {
        self.statements.retain_mut(|statement| {
            let is_kept = keep(statement);
            match statement {
                Statement::Loop(repeat) => repeat.body.retain(keep),
                Statement::If { arms, .. } => arms.iter_mut().for_each(|arm| arm.retain(keep)),
                _ => {}
            }
            is_kept
        });
    }

    /// Drops the values that nothing reads. `read` has those that later statements do, and gains those that these do.
    pub(super) fn prune(&mut self, read: &mut FxHashSet<Register>) {
        self.statements.reverse();
        self.statements.retain_mut(|statement| {
            if matches!(statement, Statement::Let(register, _) if !read.contains(register)) {
                return false;
            }
            read.extend(statement.registers().into_iter().map(|register| *register));
            match statement {
                Statement::Loop(repeat) => repeat.body.prune(read),
                Statement::If { arms, .. } => arms.iter_mut().for_each(|arm| arm.prune(read)),
                _ => {}
            }
            true
        });
        self.statements.reverse();
    }

    pub(super) fn edit(&mut self, mut change: impl FnMut(&mut Statement)) {
        self.retain(&mut |statement| {
            change(statement);
            true
        });
    }
}

impl Access {
    fn registers(&mut self) -> Vec<&mut Register> {
        [&mut self.index].into_iter().chain(&mut self.mask).collect()
    }
}

impl Expression {
    fn registers(&mut self) -> Vec<&mut Register> {
        use Expression::*;
        match self {
            Constant(_) | LaneNumbers | Argument(_) | FirstTask | EndTask => vec![],
            Splat(a) | Convert(a) | Any(a) | Truncate(a) | WidenHalf(a) | NarrowHalf(a) | Bitcast(a) => vec![a],
            Shuffle(a, b, _) | Arithmetic(_, a, b) | Compare(_, a, b) | Scale(a, b) => vec![a, b],
            PairSums(a) => vec![a],
            BytePairs(a, b) => vec![a, b],
            Select(a, b, c) | ByteProducts(a, b, c) | SignedByteProducts(a, b, c) | Bf16Products(a, b, c) => {
                vec![a, b, c]
            }
            Call(_, operands) => operands.iter_mut().collect(),
            Load(access) => access.registers(),
            Simt(_) => unreachable!("a GPU's kernels are not walked"),
        }
    }
}

impl Statement {
    /// Those that it sets or reads, but for those of the statements that it holds.
    pub(super) fn registers(&mut self) -> Vec<&mut Register> {
        match self {
            Statement::Let(register, expression) => expression.registers().into_iter().chain([register]).collect(),
            Statement::Store(access, value) => access.registers().into_iter().chain([value]).collect(),
            Statement::Prefetch(_, offset, _) => vec![offset],
            Statement::Copy([to, from], bytes) => vec![&mut to.offset, &mut from.offset, bytes],
            Statement::Call(_, passed) => {
                passed.iter_mut().filter_map(|each| if let Passed::Scalar(a) = each { Some(a) } else { None }).collect()
            }
            Statement::Loop(Loop { counter, start, end, step, carried, initial, body }) => {
                [counter, start, end, step].into_iter().chain(carried).chain(initial).chain(&mut body.yields).collect()
            }
            Statement::If { condition, arms, results } => {
                arms.iter_mut().flat_map(|arm| &mut arm.yields).chain(results).chain([condition]).collect()
            }
            Statement::Simt(_) => unreachable!("a GPU's kernels are not walked"),
        }
    }

    /// The positions of the arguments that it takes as addresses.
    pub(super) fn addresses(&mut self) -> Vec<&mut usize> {
        let memories = match self {
            Statement::Let(_, Expression::Load(access)) | Statement::Store(access, _) => vec![&mut access.memory],
            Statement::Prefetch(memory, ..) => vec![memory],
            Statement::Copy([to, from], _) => vec![&mut to.memory, &mut from.memory],
            Statement::Call(_, passed) => passed
                .iter_mut()
                .filter_map(|each| if let Passed::Address(a) = each { Some(a) } else { None })
                .collect(),
            _ => vec![],
        };
        memories
            .into_iter()
            .filter_map(|memory| if let Memory::Argument(at) = memory { Some(at) } else { None })
            .collect()
    }
}
