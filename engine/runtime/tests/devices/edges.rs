//! The ends of rows and of buffers, where a kernel uses part of a vector and must touch nothing beyond.
//!
//! Each result is the middle of a wider row, so a stray write spoils its neighbours. A debug build also checks the bytes
//! around each output, and every input and weight lies against a page that cannot be read.

use memmap2::MmapMut;
use rulec_codegen::{Cpu, Emit};
use rulec_ir::DType::{self, BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U16};
use rulec_ir::{Binary, Core, Dim, Fold, Tensor, Value, Window};

use crate::case::{Case, POOL, Program, assert_close, bind, dims, evaluate, seeded};

/// One more than whole vectors of each target, one fewer, and a size that only a run gives.
const WIDTHS: [&str; 4] = ["17", "15", "65", "N"];

/// At least as large as a page.
const FENCE: usize = 1 << 16;

/// A copy that starts just after a page that cannot be read, or ends just before one.
fn fenced(tensor: &Tensor, at_end: bool) -> Tensor {
    let size = tensor.bytes().len();
    let last = FENCE + size.next_multiple_of(FENCE);
    let (mut pages, start) = (MmapMut::map_anon(last + FENCE).unwrap(), if at_end { last - size } else { FENCE });
    pages[start..start + size].copy_from_slice(tensor.bytes());
    for fence in [0, last] {
        // SAFETY: these are whole pages of the map, and the tensor is given only the bytes between them.
        assert_eq!(unsafe { libc::mprotect(pages.as_mut_ptr().add(fence).cast(), FENCE, libc::PROT_NONE) }, 0);
    }
    let bytes = bytes::Bytes::from_owner(pages).slice(start..start + size);
    Tensor::from_bytes(tensor.dtype(), tensor.shape().to_vec(), bytes).unwrap()
}

/// Makes `rows` an output between two other parts. It is written after the part that follows it in memory.
fn output_between(case: &mut Case, rows: Value) {
    let side = case.input(case.dtype(rows), &[case.shape(rows)[0].clone(), Dim::from(32usize)]);
    for parts in [vec![side, rows], vec![rows, side, rows]] {
        let joined = case.op(Core::Concat { axis: 1 }, &parts);
        case.output(joined);
    }
}

fn narrowed(case: &mut Case, from: DType, to: DType, width: &str) -> Value {
    let wide = case.input(from, &dims(&format!("3 {width}")));
    case.op(Core::Cast { to }, &[wide])
}

/// Three rows of `width` from each kind of kernel.
fn rows_of_each_kind(case: &mut Case, dtype: DType, width: &str) -> Vec<Value> {
    let mut input = |shape: &str| case.input(dtype, &dims(&shape.replace('W', width)));
    let [x, columns, doubled, layers, left, right] = ["3 W", "W 3", "3 W 2", "2 3 W", "3 2", "2 W"].map(&mut input);
    let every_other = Core::Slice { starts: dims("0 0 1"), sizes: dims(&format!("3 {width} 1")), steps: vec![1; 3] };
    let every_other = case.op(every_other, &[doubled]);
    let picks = case.graph.add_constant(Tensor::vector(vec![2i64, 0, 2]));
    let mut rows = vec![
        narrowed(case, if dtype.is_float() { F64 } else { I64 }, dtype, width),
        narrowed(case, I32, dtype, width),
        case.op(Core::Transpose { perm: vec![1, 0] }, &[columns]),
        case.op(Core::Reshape { shape: case.shape(x) }, &[every_other]),
        case.op(Core::Gather { axis: 0 }, &[x, picks]),
        case.op(Core::Reduce { fold: Fold::Max, axes: vec![0] }, &[layers]),
        case.op(Core::Reduce { fold: Fold::Min, axes: vec![2] }, &[doubled]),
    ];
    if dtype != Bool {
        rows.extend([case.binary(Binary::Add, x, x), case.matmul(left, right)]);
    }
    rows
}

fn runnable_targets() -> Vec<Cpu> {
    let names = ["x86-64", "x86-64-v3", "x86-64-v4", "aarch64"];
    names.iter().filter_map(|name| Cpu::named(name).ok()).collect()
}

pub fn check_fenced(case: &mut Case, name: &str) {
    for target in runnable_targets() {
        let program = Program::on(&case.graph, &target).unwrap_or_else(|error| panic!("{name}: {error}"));
        for (width, at_end) in [(1, false), (1, true), (33, false), (49, true), (63, true)] {
            let bindings = bind(&[1, width]);
            let inputs: Vec<Tensor> = case.inputs(&bindings).iter().map(|input| fenced(input, at_end)).collect();
            let found = program.run(&POOL, &inputs, &bindings, None).unwrap();
            for (number, (found, wanted)) in found.iter().zip(evaluate(&case.graph, &inputs, &bindings)).enumerate() {
                assert_close(found, &wanted, (0.0, 0.0), &format!("{name} on {}, output {number}", target.cpu()));
            }
        }
    }
}

#[test]
fn no_kernel_reaches_past_a_row() {
    for dtype in [Bool, I8, U16, I32, I64, F16, BF16, F32, F64] {
        for width in WIDTHS {
            let mut case = Case::new(1);
            for rows in rows_of_each_kind(&mut case, dtype, width) {
                output_between(&mut case, rows);
            }
            check_fenced(&mut case, &format!("{dtype} rows of {width}"));
        }
    }
}

#[test]
fn no_group_of_a_convolution_reaches_into_the_next() {
    for dtype in [I8, F16, F32] {
        let mut case = Case::new(2);
        for (filters, pixels) in [(17, 3), (3, 17), (33, 1)] {
            let image = case.input(dtype, &dims(&format!("1 4 {pixels}")));
            let weights = fenced(&seeded(&mut case.rng, dtype, vec![2 * filters, 2, 1]), true);
            let weights = case.graph.add_constant(weights);
            let window = Window { strides: vec![1], dilations: vec![1], low: dims("0"), high: dims("0") };
            let result = case.op(Core::Conv { groups: 2, window }, &[image, weights]);
            let channels_last = case.op(Core::Transpose { perm: vec![0, 2, 1] }, &[result]);
            case.output(channels_last);
        }
        check_fenced(&mut case, &format!("a {dtype} convolution"));
    }
}

/// This needs no CPU that can run the code.
#[test]
fn avx_512_stores_the_last_element_of_a_row_at_its_own_width() {
    let target = Cpu::portable("x86-64-v4").unwrap();
    for (from, to) in [(I32, I8), (I64, I8), (I32, I16), (I64, I32), (F32, BF16), (F32, F16), (F32, Bool)] {
        let mut case = Case::new(3);
        for width in ["17", "33", "49", "65"] {
            let rows = narrowed(&mut case, from, to, width);
            output_between(&mut case, rows);
        }
        let kernels = rulec_codegen::compile(&case.graph, &target).unwrap().kernels;
        let assembly = String::from_utf8(kernels.emit(&target, Emit::Assembly).unwrap()).unwrap();
        let instructions = assembly.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
        for store in instructions.filter(|line| line.ends_with(')') && !line.contains("(%rsp)")) {
            let size = match store.split_whitespace().next() {
                Some("movw" | "vpextrw") => 2,
                Some("movl" | "vmovd" | "vmovss" | "vpextrd" | "vextractps") => 4,
                Some("movq" | "vmovq" | "vmovsd" | "vmovlps" | "vpextrq") => 8,
                _ => continue,
            };
            assert!(size <= to.size(), "from {from} to {to}: {store}");
        }
    }
}
