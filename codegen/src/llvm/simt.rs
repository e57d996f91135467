//! The instructions that only a GPU has. Most are written as PTX, which reads better than LLVM's names for them.

use inkwell::attributes::AttributeLoc;
use inkwell::types::{BasicMetadataTypeEnum, BasicType, BasicTypeEnum};
use inkwell::values::{BasicMetadataValueEnum, InstructionOpcode as Opcode};
use itertools::Itertools;
use rulec_ir::DType;

use super::statement::{self, Built, Translator, Value, flag};
use crate::kernel::{Address, Effect, Factors, Memory, Register, Simt, Ty};

/// Whether LLVM may move an instruction, share it, or leave it out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Free,
    /// It touches memory, or involves other threads.
    Kept,
}

/// PTX's name for a half float.
fn half_name(dtype: DType) -> &'static str {
    if dtype == DType::BF16 { "bf16" } else { "f16" }
}

/// `{$first, ..}`
fn group(first: usize, count: usize) -> String {
    format!("{{{}}}", (first..first + count).map(|number| format!("${number}")).join(", "))
}

/// The class of registers that holds a scalar.
fn constraint(ty: BasicTypeEnum) -> &'static str {
    match ty {
        BasicTypeEnum::FloatType(_) => "f",
        BasicTypeEnum::IntType(int) if int.get_bit_width() == 32 => "r",
        _ => "l",
    }
}

impl<'c> Translator<'_, 'c> {
    /// `text` calls the lanes of the result `$0` and so on, and then the operands.
    fn ptx(&self, text: &str, result: Option<Ty>, operands: &[Value<'c>], order: Order) -> Built<Option<Value<'c>>> {
        let lanes = result.map_or(vec![], |ty| vec![self.llvm_type(Ty { lanes: 1, ..ty }); ty.lanes]);
        let parameters: Vec<BasicMetadataTypeEnum> = operands.iter().map(|value| value.get_type().into()).collect();
        let signature = match lanes[..] {
            [] => self.context.void_type().fn_type(&parameters, false),
            [only] => only.fn_type(&parameters, false),
            _ => self.context.struct_type(&lanes, false).fn_type(&parameters, false),
        };
        let constraints = (lanes.iter().map(|&ty| format!("={}", constraint(ty))))
            .chain(operands.iter().map(|value| constraint(value.get_type()).into()))
            .join(",");
        let code = self.context.create_inline_asm(
            signature,
            format!("{text};"),
            constraints,
            order == Order::Kept,
            false,
            None,
            false,
        );
        let operands: Vec<BasicMetadataValueEnum> = operands.iter().map(|&value| value.into()).collect();
        let call = self.builder.build_indirect_call(signature, code, &operands, "")?;
        let flags: &[&str] = if order == Order::Kept { &["convergent"] } else { &["memory", "willreturn", "nounwind"] };
        flags.iter().for_each(|name| call.add_attribute(AttributeLoc::Function, flag(self.context, name)));
        match (call.try_as_basic_value().basic(), result) {
            (Some(Value::StructValue(all)), Some(ty)) => {
                self.lane_by_lane(ty, |lane| Ok(self.builder.build_extract_value(all, lane as u32, "")?)).map(Some)
            }
            (value, _) => Ok(value),
        }
    }

    fn computed(&self, text: &str, ty: Ty, operands: &[Value<'c>], order: Order) -> Built<Value<'c>> {
        Ok(self.ptx(text, Some(ty), operands, order)?.ok_or("an instruction gave no result")?)
    }

    fn command(&self, text: &str, operands: &[Value<'c>]) -> Built<()> {
        self.ptx(text, None, operands, Order::Kept).map(drop)
    }

    /// Of 32 bits in shared memory, and 64 in global memory.
    fn place(&self, Address { memory, offset }: Address) -> Built<Value<'c>> {
        let byte = self.context.i8_type().into();
        let pointer = statement::offset(&self.builder, byte, self.gpu_base(memory)?, self.value(offset));
        let width = if memory == Memory::Scratch { self.context.i32_type() } else { self.context.i64_type() };
        Ok(self.builder.build_ptr_to_int(pointer.into_pointer_value(), width, "")?.into())
    }

    fn values(&self, registers: &[Register]) -> Vec<Value<'c>> {
        registers.iter().map(|&register| self.value(register)).collect()
    }

    pub fn simt(&self, operation: &Simt, ty: Ty) -> Built<Value<'c>> {
        let everyone = self.word(u32::MAX.into());
        let pure = |text: &str, operands: &[Register]| self.computed(text, ty, &self.values(operands), Order::Free);
        match *operation {
            Simt::Thread => {
                // The mask tells LLVM its range.
                let last = self.word(self.kernel.threads.next_power_of_two() as u64 - 1);
                Ok(self.builder.build_binop(Opcode::And, self.nvvm("read.ptx.sreg.tid.x", &[])?, last, "")?)
            }
            Simt::Block => self.nvvm("read.ptx.sreg.ctaid.x", &[]),
            Simt::Join(ref scalars) => self.lane_by_lane(ty, |lane| Ok(self.value(scalars[lane]))),
            Simt::Exchange(value, flips) => {
                self.nvvm("shfl.sync.bfly.i32", &[everyone, self.value(value), self.word(flips as u64), self.word(31)])
            }
            Simt::Everywhere(condition) => self.nvvm("vote.all.sync", &[everyone, self.value(condition)]),
            Simt::Multiply { factors, ref left, ref right, ref sums } => {
                let (per_word, types) = match factors {
                    Factors::Tf32 => (1, "f32.tf32.tf32.f32".into()),
                    Factors::Halves(dtype) => (2, format!("f32.{0}.{0}.f32", half_name(dtype))),
                    Factors::Bytes => (4, "s32.u8.s8.s32".into()),
                };
                let (a, b) = (left.len(), right.len());
                let groups = [group(0, 4), group(4, a), group(4 + a, b), group(4 + a + b, 4)].join(", ");
                let text = format!("mma.sync.aligned.m16n8k{}.row.col.{types} {groups}", 4 * b * per_word);
                self.computed(&text, ty, &self.values(&[&left[..], right, sums].concat()), Order::Kept)
            }
            Simt::Matrices { row, transposed } => {
                let way = if transposed { ".trans" } else { "" };
                let text = format!("ldmatrix.sync.aligned.m8n8.x4{way}.shared.b16 {}, [$4]", group(0, 4));
                self.computed(&text, ty, &[self.place(row)?], Order::Kept)
            }
            Simt::Count { counter, last } => {
                let operands = [self.place(counter)?, self.value(last)];
                self.computed("atom.global.inc.u32 $0, [$1], $2", ty, &operands, Order::Kept)
            }
            Simt::Pack(dtype, ref pair) => pure(&format!("cvt.rn.{}x2.f32 $0, $2, $1", half_name(dtype)), pair),
            Simt::RoundToTf32(x) => pure("cvt.rna.tf32.f32 $0, $1", &[x]),
            Simt::Exp2(x) => pure("ex2.approx.ftz.f32 $0, $1", &[x]),
            Simt::Reciprocal(x) => pure("rcp.approx.ftz.f32 $0, $1", &[x]),
        }
    }

    pub fn effect(&self, effect: &Effect) -> Built<()> {
        match *effect {
            Effect::Barrier => self.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", &[], &[self.word(0)]).map(drop),
            Effect::TakeTurn => {
                self.command("griddepcontrol.wait", &[])?;
                self.command("griddepcontrol.launch_dependents", &[])
            }
            Effect::Fence => self.command("fence.acq_rel.gpu", &[]),
            Effect::Copy { to, from, bytes, exist } => {
                let exist = self.value(exist).into_int_value();
                let read = self.builder.build_select(exist, self.word(bytes as u64), self.word(0), "")?;
                // Only whole vectors can go past the first cache, where smaller parts of a line find each other.
                let cache = if bytes == 16 { "cg" } else { "ca" };
                let text = format!("cp.async.{cache}.shared.global [$0], [$1], {bytes}, $2");
                self.command(&text, &[self.place(to)?, self.place(from)?, read])
            }
            Effect::CloseCopies => self.command("cp.async.commit_group", &[]),
            Effect::AwaitCopies(pending) => self.command(&format!("cp.async.wait_group {pending}"), &[]),
        }
    }
}
