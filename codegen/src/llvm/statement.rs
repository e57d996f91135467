//! A kernel's control flow and memory accesses in LLVM IR.

use indexmap::IndexSet;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::llvm_sys::core::LLVMBuildGEP2;
use inkwell::module::Module;
use inkwell::types::{AsTypeRef, BasicTypeEnum};
use inkwell::values::{AsValueRef, BasicValue, BasicValueEnum, FunctionValue, InstructionValue, PhiValue};
use inkwell::{AddressSpace, IntPredicate};
use rulec_ir::DType;
use rustc_hash::FxBuildHasher;

use crate::kernel::{Access, Block, Cache, Kernel, Loop, Memory, Passed, Register, Statement, Ty};

pub(super) type Built<T> = Result<T, Box<dyn std::error::Error>>;
pub(super) type Value<'c> = BasicValueEnum<'c>;

/// The parameters of an [`Entry`](crate::Entry).
#[derive(Clone, Copy)]
pub(super) enum Parameter {
    Arguments,
    FirstTask,
    EndTask,
    Scratch,
}

pub(super) struct Translator<'a, 'c> {
    pub context: &'c Context,
    pub module: &'a Module<'c>,
    pub builder: Builder<'c>,
    /// Writes to the entry block, where the arguments are read.
    entry: Builder<'c>,
    pub function: FunctionValue<'c>,
    pub kernel: &'a Kernel,
    routines: &'a Routines<'a>,
    values: Vec<Option<Value<'c>>>,
}

/// The routines that some kernels call. Each has a symbol by its number.
pub(super) type Routines<'a> = IndexSet<&'a Kernel, FxBuildHasher>;

pub(super) fn routine_symbol(number: usize) -> String {
    format!("routine{number}")
}

/// The function of this name, which has the parameters of an [`Entry`](crate::Entry).
fn declare<'c>(context: &'c Context, module: &Module<'c>, name: &str) -> FunctionValue<'c> {
    module.get_function(name).unwrap_or_else(|| {
        let (pointer, int) = (context.ptr_type(AddressSpace::default()).into(), context.i64_type().into());
        let function =
            module.add_function(name, context.void_type().fn_type(&[pointer, int, int, pointer], false), None);
        function.add_attribute(AttributeLoc::Function, flag(context, "nounwind"));
        function.add_attribute(AttributeLoc::Param(Parameter::Scratch as u32), flag(context, "noalias"));
        function
    })
}

pub(super) fn translate<'c>(
    context: &'c Context,
    module: &Module<'c>,
    name: &str,
    kernel: &Kernel,
    routines: &Routines,
) -> Built<FunctionValue<'c>> {
    let function = declare(context, module, name);
    define(context, module, function, kernel, routines).map(|()| function)
}

pub(super) fn define<'c>(
    context: &'c Context,
    module: &Module<'c>,
    function: FunctionValue<'c>,
    kernel: &Kernel,
    routines: &Routines,
) -> Built<()> {
    let (entry, builder) = (context.create_builder(), context.create_builder());
    entry.position_at_end(context.append_basic_block(function, ""));
    let body = context.append_basic_block(function, "");
    builder.position_at_end(body);
    let values = vec![None; kernel.types.len()];
    let mut translator = Translator { context, module, builder, entry, function, kernel, routines, values };
    translator.block(&kernel.body)?;
    translator.builder.build_return(None)?;
    translator.entry.build_unconditional_branch(body)?;
    Ok(())
}

impl<'c> Translator<'_, 'c> {
    pub fn value(&self, register: Register) -> Value<'c> {
        self.values[register.index()].expect("a register is set before it is read")
    }

    pub fn ty(&self, register: Register) -> Ty {
        self.kernel.types[register.index()]
    }

    pub fn parameter(&self, parameter: Parameter) -> Value<'c> {
        self.function.get_nth_param(parameter as u32).expect("every kernel has these parameters")
    }

    pub fn argument(&self, position: usize, ty: BasicTypeEnum<'c>) -> Built<Value<'c>> {
        let int = self.context.i64_type();
        let position = int.const_int(position as u64, false).into();
        let address = offset(&self.entry, int.into(), self.parameter(Parameter::Arguments), position);
        Ok(self.entry.build_load(ty, address.into_pointer_value(), "")?)
    }

    /// Calls an intrinsic, overloaded on `types`. Gives its result if it has one.
    pub fn intrinsic(
        &self,
        name: &str,
        types: &[BasicTypeEnum<'c>],
        operands: &[Value<'c>],
    ) -> Built<Option<Value<'c>>> {
        let function = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(self.module, types));
        self.call(function.ok_or_else(|| format!("it has no intrinsic `{name}`"))?, operands)
    }

    pub fn call(&self, function: FunctionValue<'c>, operands: &[Value<'c>]) -> Built<Option<Value<'c>>> {
        let operands: Vec<_> = operands.iter().map(|&operand| operand.into()).collect();
        Ok(self.builder.build_call(function, &operands, "")?.try_as_basic_value().basic())
    }

    fn start_of(&self, memory: Memory) -> Built<Value<'c>> {
        match memory {
            Memory::Argument(position) => {
                self.argument(position, self.context.ptr_type(AddressSpace::default()).into())
            }
            Memory::Scratch => Ok(self.parameter(Parameter::Scratch)),
        }
    }

    fn address(&self, memory: Memory, dtype: DType, index: Register) -> Built<Value<'c>> {
        Ok(offset(&self.builder, self.llvm_type(Ty { dtype, lanes: 1 }), self.start_of(memory)?, self.value(index)))
    }

    /// Its arguments lie on the stack, as a launch's do in the runtime's memory.
    fn call_routine(&self, routine: &Kernel, passed: &[Passed]) -> Built<()> {
        let int = self.context.i64_type();
        let arguments = self.entry.build_alloca(int.array_type(passed.len() as u32), "")?.into();
        for (position, &each) in passed.iter().enumerate() {
            let value = match each {
                Passed::Scalar(register) if self.ty(register).lanes == 1 => self.value(register),
                Passed::Scalar(_) => return Err("a routine is passed a vector".into()),
                Passed::Address(memory) => self.start_of(memory)?,
            };
            let place = offset(&self.builder, int.into(), arguments, int.const_int(position as u64, false).into());
            self.builder.build_store(place.into_pointer_value(), value)?;
        }
        let name = routine_symbol(self.routines.get_index_of(routine).ok_or("a routine is not listed")?);
        let operands =
            [arguments, int.get_poison().into(), int.get_poison().into(), self.parameter(Parameter::Scratch)];
        self.call(declare(self.context, self.module, &name), &operands).map(drop)
    }

    /// The mask of an access that needs an intrinsic.
    fn mask(&self, access: &Access) -> Option<Value<'c>> {
        let lanes = self.ty(access.index).lanes;
        let all = || self.constant_vector(self.context.bool_type(), std::iter::repeat_n(1, lanes)).into();
        access.mask.map(|mask| self.value(mask)).or_else(|| (lanes > 1).then(all))
    }

    pub fn load(&self, access: &Access, ty: Ty) -> Built<Option<Value<'c>>> {
        let (address, loaded) = (self.address(access.memory, ty.dtype, access.index)?, self.llvm_type(ty));
        let Some(mask) = self.mask(access) else {
            let value = self.builder.build_load(loaded, address.into_pointer_value(), "")?;
            value.as_instruction_value().map(unalign).transpose()?;
            return Ok(Some(value));
        };
        let name = if address.is_vector_value() { "llvm.masked.gather" } else { "llvm.masked.load" };
        self.intrinsic(name, &[loaded, address.get_type()], &[address, mask, loaded.const_zero()])
    }

    fn store(&self, access: &Access, stored: Register) -> Built<()> {
        let (address, value) = (self.address(access.memory, self.ty(stored).dtype, access.index)?, self.value(stored));
        let Some(mask) = self.mask(access) else {
            return unalign(self.builder.build_store(address.into_pointer_value(), value)?);
        };
        let name = if address.is_vector_value() { "llvm.masked.scatter" } else { "llvm.masked.store" };
        self.intrinsic(name, &[value.get_type(), address.get_type()], &[value, address, mask]).map(drop)
    }

    fn block(&mut self, block: &Block) -> Built<()> {
        for statement in &block.statements {
            match statement {
                Statement::Let(register, expression) => {
                    self.values[register.index()] = Some(self.expression(expression, self.ty(*register))?);
                }
                Statement::Store(access, value) if self.is_gpu() => self.gpu_store(access, *value)?,
                Statement::Store(access, value) => self.store(access, *value)?,
                Statement::Prefetch(memory, index, cache) => {
                    let address = self.address(*memory, DType::U8, *index)?;
                    let locality = if *cache == Cache::First { 3 } else { 2 };
                    let [read, locality, data] =
                        [0, locality, 1].map(|n| self.context.i32_type().const_int(n, false).into());
                    self.intrinsic("llvm.prefetch", &[address.get_type()], &[address, read, locality, data])?;
                }
                Statement::Copy(places, bytes) => {
                    let [to, from] = places.map(|place| self.address(place.memory, DType::U8, place.offset));
                    let [to, from] = [to?, from?].map(Value::into_pointer_value);
                    self.builder.build_memmove(to, 1, from, 1, self.value(*bytes).into_int_value())?;
                }
                Statement::Simt(effect) => self.effect(effect)?,
                Statement::Call(routine, passed) => self.call_routine(routine, passed)?,
                Statement::Loop(repeat) => self.repeat(repeat)?,
                Statement::If { condition, arms, results } => self.branch(*condition, arms, results)?,
            }
        }
        Ok(())
    }

    pub fn new_blocks<const N: usize>(&self) -> [BasicBlock<'c>; N] {
        std::array::from_fn(|_| self.context.append_basic_block(self.function, ""))
    }

    /// Defines `registers` as phi nodes of `block`, and stays in the current block.
    fn phis(&mut self, block: BasicBlock<'c>, registers: &[Register]) -> Built<Vec<PhiValue<'c>>> {
        let builder = self.context.create_builder();
        builder.position_at_end(block);
        let define = |&register: &Register| {
            let phi = builder.build_phi(self.llvm_type(self.ty(register)), "")?;
            self.values[register.index()] = Some(phi.as_basic_value());
            Ok(phi)
        };
        registers.iter().map(define).collect()
    }

    fn jump(&self, to: BasicBlock<'c>, phis: &[PhiValue<'c>], values: impl Iterator<Item = Value<'c>>) -> Built<()> {
        let from = self.builder.get_insert_block().expect("the builder is positioned");
        phis.iter().zip(values).for_each(|(phi, value)| phi.add_incoming(&[(&value, from)]));
        self.builder.build_unconditional_branch(to)?;
        Ok(())
    }

    fn repeat(&mut self, repeat: &Loop) -> Built<()> {
        let [head, body, exit] = self.new_blocks();
        let phis = self.phis(head, &[&repeat.carried[..], &[repeat.counter]].concat())?;
        self.jump(head, &phis, repeat.initial.iter().chain([&repeat.start]).map(|&register| self.value(register)))?;

        self.builder.position_at_end(head);
        let [counter, end, step] = [repeat.counter, repeat.end, repeat.step].map(|r| self.value(r).into_int_value());
        let more = self.builder.build_int_compare(IntPredicate::SLT, counter, end, "")?;
        self.builder.build_conditional_branch(more, body, exit)?;

        self.builder.position_at_end(body);
        self.block(&repeat.body)?;
        let next = self.builder.build_int_nsw_add(counter, step, "")?.into();
        self.jump(head, &phis, repeat.body.yields.iter().map(|&register| self.value(register)).chain([next]))?;
        self.builder.position_at_end(exit);
        Ok(())
    }

    fn branch(&mut self, condition: Register, arms: &[Block; 2], results: &[Register]) -> Built<()> {
        let [then, otherwise, join] = self.new_blocks();
        self.builder.build_conditional_branch(self.value(condition).into_int_value(), then, otherwise)?;
        let phis = self.phis(join, results)?;
        for (start, arm) in [then, otherwise].into_iter().zip(arms) {
            self.builder.position_at_end(start);
            self.block(arm)?;
            self.jump(join, &phis, arm.yields.iter().map(|&register| self.value(register)))?;
        }
        self.builder.position_at_end(join);
        Ok(())
    }
}

/// An attribute with no value. The 0 that it carries makes `memory` mean none.
pub(super) fn flag(context: &Context, name: &str) -> Attribute {
    context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), 0)
}

pub(super) fn present(result: Option<Value<'_>>) -> Built<Value<'_>> {
    Ok(result.ok_or("a call gave no result")?)
}

/// Inputs and constants may lie anywhere in a mapped file.
fn unalign(access: InstructionValue) -> Built<()> {
    Ok(access.set_alignment(1)?)
}

/// The address of an element, or a vector of them, which inkwell cannot build. It may lie outside its buffer.
pub(super) fn offset<'c>(
    builder: &Builder<'c>,
    element: BasicTypeEnum<'c>,
    base: Value<'c>,
    index: Value<'c>,
) -> Value<'c> {
    let (element, base, mut index) = (element.as_type_ref(), base.as_value_ref(), index.as_value_ref());
    // SAFETY: the builder is positioned, `base` is a pointer, and one integer index suits any element type.
    unsafe { Value::new(LLVMBuildGEP2(builder.as_mut_ptr(), element, base, &mut index, 1, c"".as_ptr())) }
}
