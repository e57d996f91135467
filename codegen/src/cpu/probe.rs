//! A plan that only shows how fast the machine can multiply, and read its memory.

use rulec_ir::{DType::F32, Dim};

use super::tile::Tile;
use crate::fuse::Words;
use crate::kernel::{Array, Builder, Instructions, Lanes, Val};
use crate::plan::{Buffer, BufferId, Launch, Plan};
use crate::{Compiled, Cpu, Kernels};

/// Together they touch 256 MiB, which is more than caches hold.
const TASKS: usize = 1 << 10;
const ELEMENTS: usize = 1 << 16;
const ROUNDS: usize = 1 << 13;

/// A plan with no inputs or outputs, whose launches reach the machine's greatest rates of flops and bytes.
pub fn probe(target: &Cpu) -> Compiled {
    let Tile { rows, vectors, lanes, .. } = Tile::choose(target, F32, Words::Whole, &Dim::from(ELEMENTS));
    let (count, all) = (rows * vectors, Lanes::all(lanes));
    let (buffers, arena) = (vec![Buffer::Arena { offset: Dim::ZERO }], vec![(4 * TASKS * ELEMENTS).into()]);
    let (mut plan, mut kernels) = (Plan { buffers, arena, ..Plan::default() }, vec![]);
    let mut add = |label: &str, [flops, bytes]: [usize; 2], task: &dyn for<'k> Fn(Array<'k>, Val<'k>)| {
        let k = Builder::new(Instructions::default());
        k.for_tasks(|number| task(k.array(BufferId(0), F32, &Dim::ZERO), number * ELEMENTS));
        let ((kernel, arguments), [tasks, flops, bytes]) =
            (k.finish(), [1, flops, bytes].map(|each| (TASKS * each).into()));
        kernels.push(kernel);
        let kernel = kernels.len() - 1;
        plan.launches.push(Launch { label: label.into(), kernel, arguments, tasks, flops, bytes, guard: None });
    };
    add("write", [0, 4 * ELEMENTS], &|memory, start| {
        start
            .k
            .for_steps(start..start + ELEMENTS, start.k.int(lanes), |at| memory.store(at, all, start.k.bits(F32, 0)));
    });
    add("read", [0, 4 * ELEMENTS], &|memory, start| {
        let (k, part) = (start.k, ELEMENTS / 4);
        let sums = k.fold(start..start + part, k.int(lanes), &[k.bits(F32, 0).splat(lanes); 4], |at, sums| {
            sums.iter().enumerate().map(|(number, &sum)| sum + memory.load(at + number * part, all)).collect()
        });
        memory.store(start, all, sums[0] + sums[1] + sums[2] + sums[3]);
    });
    add("multiply", [2 * ROUNDS * count * lanes, 0], &|memory, start| {
        let (k, factor) = (start.k, memory.get(start));
        let initial = Vec::from_iter((0..count).map(|number| memory.load(start + number * lanes, all)));
        let step = |_, sums: &[_]| sums.iter().map(|&sum: &Val| factor.mul_add(factor, sum)).collect();
        for (number, sum) in k.fold(k.int(0)..k.int(ROUNDS), k.int(1), &initial, step).into_iter().enumerate() {
            memory.store(start + number * lanes, all, sum);
        }
    });
    Compiled { plan: Plan { kernels: kernels.len(), ..plan }, kernels: Kernels(kernels), constants: vec![] }
}
