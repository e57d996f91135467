//! Kernels to PTX, and the parts of their translation that differ on a GPU.

use inkwell::AddressSpace;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, RelocMode, TargetTriple};
use inkwell::values::{BasicValue, FunctionValue};
use rulec_ir::DType;

use super::PASSES;
use super::process::{failure, machine};
use super::statement::{self, Built, Translator, Value, flag, present};
use crate::gpu::Architecture;
use crate::kernel::{Access, Kernel, Memory, Register, Ty};
use crate::{CodegenError, Kernels};

/// PTX 7.8 is the first that has `sm_90`. It needs a driver for CUDA 11.8.
const FEATURES: &str = "+ptx78";
const KERNEL_CONVENTION: u32 = 71;
const GLOBAL: u16 = 1;
const SHARED: u16 = 3;
/// A block's shared memory, whose size its launch gives.
const SHARED_NAME: &str = "scratch";
/// The widest access.
const MAX_ALIGNMENT: usize = 16;

impl Kernels {
    /// They were scheduled for a GPU.
    pub fn ptx(&self, architecture: Architecture) -> Result<String, CodegenError> {
        let triple = TargetTriple::create("nvptx64-nvidia-cuda");
        let machine = machine(&triple, architecture.name(), FEATURES, RelocMode::Default, CodeModel::Default)?;
        let context = Context::create();
        let module = context.create_module("kernels");
        module.set_triple(&triple);
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        let shared = module.add_global(context.i8_type().array_type(0), Some(SHARED.into()), SHARED_NAME);
        shared.set_alignment(MAX_ALIGNMENT as u32);
        for (number, kernel) in self.0.iter().enumerate() {
            let function = declare(&context, &module, &Kernels::symbol(number), kernel);
            statement::define(&context, &module, function, kernel, &Default::default()).map_err(failure)?;
        }
        module.verify().map_err(failure)?;
        // Vectors are only for memory accesses.
        let passes = format!("function(early-cse,scalarizer),{PASSES}");
        module.run_passes(&passes, &machine, PassBuilderOptions::create()).map_err(failure)?;
        let text = machine.write_to_memory_buffer(&module, FileType::Assembly).map_err(failure)?;
        Ok(String::from_utf8_lossy(text.as_slice()).trim_end_matches('\0').into())
    }
}

/// Each argument is a parameter of its own.
fn declare<'c>(context: &'c Context, module: &Module<'c>, name: &str, kernel: &Kernel) -> FunctionValue<'c> {
    let parameters = vec![context.i64_type().into(); kernel.parameters];
    let function = module.add_function(name, context.void_type().fn_type(&parameters, false), None);
    function.set_call_conventions(KERNEL_CONVENTION);
    let flags = ["nounwind", "convergent"].map(|name| flag(context, name));
    // With one block asked for, `ptxas` does not spill registers to make room for more.
    let settings = [("nvvm.maxntid", &*kernel.threads.to_string()), ("nvvm.minctasm", "1"), ("no-jump-tables", "true")]
        .map(|(name, value)| context.create_string_attribute(name, value));
    flags.into_iter().chain(settings).for_each(|attribute| function.add_attribute(AttributeLoc::Function, attribute));
    function
}

impl<'c> Translator<'_, 'c> {
    pub fn is_gpu(&self) -> bool {
        self.kernel.threads > 0
    }

    pub fn word(&self, value: u64) -> Value<'c> {
        self.context.i32_type().const_int(value, false).into()
    }

    pub fn nvvm(&self, name: &str, operands: &[Value<'c>]) -> Built<Value<'c>> {
        present(self.intrinsic(&format!("llvm.nvvm.{name}"), &[], operands)?)
    }

    pub fn gpu_argument(&self, position: usize) -> Built<Value<'c>> {
        Ok(self.function.get_nth_param(position as u32).ok_or("a kernel has too few parameters")?)
    }

    pub fn lane_of(&self, value: Value<'c>, lane: usize) -> Built<Value<'c>> {
        let Value::VectorValue(vector) = value else { return Ok(value) };
        Ok(self.builder.build_extract_element(vector, self.lane(lane), "")?)
    }

    pub fn lane_by_lane(&self, ty: Ty, lane: impl Fn(usize) -> Built<Value<'c>>) -> Built<Value<'c>> {
        if ty.lanes == 1 {
            return lane(0);
        }
        let mut vector = self.llvm_type(ty).into_vector_type().get_poison();
        for number in 0..ty.lanes {
            vector = self.builder.build_insert_element(vector, lane(number)?, self.lane(number), "")?;
        }
        Ok(vector.into())
    }

    pub fn gpu_byte_products(&self, operands: [Register; 3], ty: Ty) -> Built<Value<'c>> {
        self.lane_by_lane(ty, |lane| {
            let words = operands.iter().map(|&operand| self.lane_of(self.value(operand), lane));
            self.nvvm("idp4a.u.s", &words.collect::<Built<Vec<_>>>()?)
        })
    }

    pub fn gpu_base(&self, memory: Memory) -> Built<Value<'c>> {
        let base = match memory {
            Memory::Argument(position) => {
                let pointer = self.context.ptr_type(AddressSpace::from(GLOBAL));
                self.builder.build_int_to_ptr(self.gpu_argument(position)?.into_int_value(), pointer, "")?
            }
            Memory::Scratch => {
                self.module.get_global(SHARED_NAME).ok_or("there is no shared memory")?.as_pointer_value()
            }
        };
        Ok(base.into())
    }

    /// The address of one lane's element, or of a run.
    fn gpu_address(&self, access: &Access, dtype: DType, lane: usize) -> Built<Value<'c>> {
        if access.mask.is_some() {
            return Err("a GPU has no masked accesses".into());
        }
        let base = self.gpu_base(access.memory)?;
        let index = self.lane_of(self.value(access.index), lane)?;
        Ok(statement::offset(&self.builder, self.llvm_type(Ty { dtype, lanes: 1 }), base, index))
    }

    /// How many accesses it takes, and the type of each.
    fn parts(&self, access: &Access, ty: Ty) -> (usize, Ty) {
        let count = self.ty(access.index).lanes;
        (count, Ty { lanes: ty.lanes / count, ..ty })
    }

    pub fn gpu_load(&self, access: &Access, ty: Ty) -> Built<Value<'c>> {
        let (count, part) = self.parts(access, ty);
        self.lane_by_lane(Ty { lanes: count, ..ty }, |lane| {
            let address = self.gpu_address(access, ty.dtype, lane)?.into_pointer_value();
            let value = self.builder.build_load(self.llvm_type(part), address, "")?;
            value.as_instruction_value().map(|load| load.set_alignment(alignment(part))).transpose()?;
            Ok(value)
        })
    }

    pub fn gpu_store(&self, access: &Access, stored: Register) -> Built<()> {
        let (count, part) = self.parts(access, self.ty(stored));
        for lane in 0..count {
            let value = if count == 1 { self.value(stored) } else { self.lane_of(self.value(stored), lane)? };
            let address = self.gpu_address(access, part.dtype, lane)?.into_pointer_value();
            self.builder.build_store(address, value)?.set_alignment(alignment(part))?;
        }
        Ok(())
    }
}

fn alignment(ty: Ty) -> u32 {
    (ty.dtype.size() * ty.lanes).min(MAX_ALIGNMENT) as u32
}
