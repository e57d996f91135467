//! The plan as it grows, and the launches of its setup.

use indexmap::{IndexMap, IndexSet};
use rulec_ir::{DType, Dim};
use rustc_hash::FxBuildHasher;

use super::sweep;
use super::weights::{Layout, Packed, narrow_view};
use crate::fuse::{Affine, Formula, Fusion, Kind, Op, Stage, View, div_ceil, moved_last};
use crate::kernel::{Builder, Instructions, Kernel, coordinates};
use crate::plan::{Buffer, BufferId, Launch, Plan};
use crate::{CodegenError, Cpu};

pub struct Scheduler<'a> {
    pub fusion: &'a Fusion,
    pub target: &'a Cpu,
    pub plan: Plan,
    pub kernels: IndexSet<Kernel, FxBuildHasher>,
    /// The matrices that are packed already.
    pub packed: IndexMap<(Formula, Layout), Packed>,
    /// The sizes of the buffers that a stage's launches pass to each other.
    pub temporaries: IndexMap<BufferId, Dim>,
}

impl<'a> Scheduler<'a> {
    pub fn new(fusion: &'a Fusion, target: &'a Cpu, plan: Plan) -> Scheduler<'a> {
        Scheduler {
            fusion,
            target,
            plan,
            kernels: IndexSet::default(),
            packed: IndexMap::new(),
            temporaries: IndexMap::new(),
        }
    }

    pub fn builder(&self) -> Builder {
        let (target, is_arm) = (self.target, self.target.has("+neon"));
        Builder::new(Instructions {
            converts_halves: is_arm || target.has("+f16c"),
            fuses: is_arm || target.has("+fma"),
            scales: target.has("+avx512vl"),
            has_extremes: is_arm,
        })
    }

    pub fn launch(&mut self, k: Builder, tasks: Dim, label: String, flops: Dim, bytes: Dim) -> Launch {
        let (kernel, arguments) = k.finish();
        Launch { label, kernel: self.kernels.insert_full(kernel).0, arguments, tasks, flops, bytes, guard: None }
    }

    /// Adds one to each run. `work` is its flops and its bytes.
    pub fn add_launch(&mut self, k: Builder, tasks: Dim, label: String, [flops, bytes]: [Dim; 2]) {
        let launch = self.launch(k, tasks, label, flops, bytes);
        self.plan.launches.push(launch);
    }

    pub fn temporary(&mut self, dtype: DType, count: &Dim) -> View {
        let buffer = BufferId(self.plan.buffers.len() as u32);
        self.plan.buffers.push(Buffer::Unused);
        self.temporaries.insert(buffer, count * &dtype.size().into());
        View { buffer, dtype, at: Affine::dense(std::slice::from_ref(count)) }
    }

    pub fn room(&mut self, dtype: DType, shape: &[Dim]) -> Result<Buffer, CodegenError> {
        let room = self.plan.add_weights(&(&Dim::product(shape) * &dtype.size().into()), i64::MAX as usize);
        room.ok_or_else(|| CodegenError::Limit(format!("weights of shape {shape:?} are too large to pack")))
    }

    fn allocate(&mut self, dtype: DType, shape: &[Dim]) -> Result<View, CodegenError> {
        let room = self.room(dtype, shape)?;
        self.plan.buffers.push(room);
        Ok(View { buffer: BufferId(self.plan.buffers.len() as u32 - 1), dtype, at: Affine::dense(shape) })
    }

    /// Has the setup do a map.
    pub fn prepare(&mut self, stage: &Stage) {
        let k = self.builder();
        let tasks = sweep::map(&k, stage, self.target.lanes(stage.formula.dtype()), false);
        let launch = self.launch(k, tasks, stage.label(), Dim::ZERO, stage.bytes());
        self.plan.setup.push(launch);
    }

    /// `matrix` is constant, and has `rank` axes of batch.
    pub fn packed(&mut self, matrix: &Formula, rank: usize, layout: &Layout) -> Result<Packed, CodegenError> {
        let key = (matrix.clone(), layout.clone());
        if let Some(packed) = self.packed.get(&key) {
            return Ok(packed.clone());
        }
        let narrow = narrow_view(matrix);
        let stored = narrow.map_or_else(|| matrix.clone(), |view| Formula::load(view.clone(), &matrix.shape));
        let few_values =
            narrow.and_then(|view| self.fusion.view_bounds(view)).filter(|(least, most)| most - least < 16);
        let nibbles = few_values.filter(|_| layout.tile.vectors.is_multiple_of(2)).map(|(least, _)| least as i32);
        let widening = narrow.map(|view| matrix.replace(view, &Op::Given));
        let widening =
            widening.map(|formula| self.with_constants_along(&formula, matrix.shape.len() - 1)).transpose()?;

        let (batch, steps) = (&matrix.shape[..rank], Dim::product(&matrix.shape[rank..matrix.shape.len() - 1]));
        let width = layout.tile.columns() / if nibbles.is_some() { 2 } else { 1 };
        let size = Dim::product([&div_ceil(&layout.columns, layout.tile.columns()), &steps, &width.into()]);
        let view = self.allocate(stored.dtype(), &[batch, &[size]].concat())?;
        let packed = Packed { view, steps: steps.as_usize().unwrap_or(0), nibbles, widening };

        let (k, grid) = (self.builder(), [batch, &[layout.groups()]].concat());
        k.for_tasks(|task| {
            let at = coordinates(task, &grid);
            layout.depth.for_strips(&k, |span| packed.strip(layout, &at[..rank], at[rank], span).pack_matrix(&stored));
        });
        let bytes = &stored.count() * &stored.dtype().size().into();
        let launch = self.launch(k, Dim::product(&grid), format!("pack {:?}", matrix.shape), Dim::ZERO, bytes);
        self.plan.setup.push(launch);
        self.packed.insert(key, packed.clone());
        Ok(packed)
    }

    /// An equal formula whose repeated constants, such as scales and filters, need no gather along `axis`.
    pub fn with_constants_along(&mut self, formula: &Formula, axis: usize) -> Result<Formula, CodegenError> {
        let (mut result, rank) = (formula.clone(), formula.shape.len());
        for view in formula.views().filter(|view| !matches!(view.at.strides[axis].as_int(), Some(0 | 1))) {
            let distinct = Formula::load(view.clone(), &formula.shape).without_repeats(rank);
            if self.plan.is_constant(&distinct) && distinct.count() != formula.count() {
                let at = Affine::dense_in(&distinct.shape, &moved_last(rank, axis));
                let target = View { at, ..self.allocate(view.dtype, &distinct.shape)? };
                result = result.replace(view, &Op::Load(target.clone()));
                self.prepare(&Stage { kind: Kind::Map, formula: distinct, target, guard: None });
            }
        }
        Ok(result)
    }
}
