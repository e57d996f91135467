//! Works round two faults of LLVM 22 in masked loads and stores. Both come after the passes, which make the constants.

use inkwell::context::Context;
use inkwell::llvm_sys::core::{LLVMGetAggregateElement, LLVMIsUndef};
use inkwell::module::Module;
use inkwell::types::VectorType;
use inkwell::values::{AsValueRef, BasicValueEnum, CallSiteValue, InstructionValue};

use super::statement::Built;

/// The positions of the operands of `llvm.masked.store`.
const VALUE: u32 = 0;
const MASK: u32 = 2;

/// The position of what `llvm.masked.load` gives in the lanes that are off.
const FILL: u32 = 2;

/// The passes turn the lanes of a load's fill that nothing reads into poison. For AVX2, LLVM then takes such a fill for
/// zeros at one step and not at the next, and aborts the process. So those lanes become zeros again.
pub(super) fn mend_fills(module: &Module) {
    for load in calls(module, b"llvm.masked.load") {
        let Some(BasicValueEnum::VectorValue(fill)) = operand(load, FILL) else { continue };
        if fill.is_constant_vector() {
            // SAFETY: each lane of a constant vector is a constant of its element type.
            let lanes = (0..fill.get_type().get_size()).map(|lane| unsafe {
                let element = LLVMGetAggregateElement(fill.as_value_ref(), lane);
                let zero = fill.get_type().get_element_type().const_zero();
                if LLVMIsUndef(element) == 0 { BasicValueEnum::new(element) } else { zero }
            });
            load.set_operand(FILL, VectorType::const_vector(&Vec::from_iter(lanes)));
        }
    }
}

/// For AVX-512, LLVM merges a `trunc` into the masked store that follows. If the mask then has one lane on, it makes that
/// a scalar store of the element *before* narrowing: the last byte of a row of 17 is written as four. A mask that has
/// passed through an empty piece of assembly is not known to be constant, and costs no instruction.
pub(super) fn hide_from_stores<'c>(context: &'c Context, module: &Module<'c>) -> Built<()> {
    let builder = context.create_builder();
    for store in calls(module, b"llvm.masked.store").into_iter().filter(|&store| may_narrow(store)) {
        let mask = operand(store, MASK).ok_or("a masked store has no mask")?;
        let ty = mask.into_vector_value().get_type();
        let signature = ty.fn_type(&[ty.into()], false);
        let nothing = context.create_inline_asm(signature, String::new(), "=k,0".into(), false, false, None, false);
        builder.position_before(&store);
        let hidden = builder.build_indirect_call(signature, nothing, &[mask.into()], "")?;
        store.set_operand(MASK, hidden.try_as_basic_value().basic().ok_or("a call gave no result")?);
    }
    Ok(())
}

fn operand(instruction: InstructionValue, position: u32) -> Option<BasicValueEnum> {
    instruction.get_operand(position)?.value()
}

/// Those of the functions whose names start so.
fn calls<'c>(module: &Module<'c>, start: &[u8]) -> Vec<InstructionValue<'c>> {
    let is_wanted = |&instruction: &InstructionValue| {
        let callee = CallSiteValue::try_from(instruction).ok().and_then(CallSiteValue::get_called_fn_value);
        callee.is_some_and(|callee| callee.get_name().to_bytes().starts_with(start))
    };
    let blocks = module.get_functions().flat_map(|function| function.get_basic_blocks());
    blocks.flat_map(|block| block.get_instructions()).filter(is_wanted).collect()
}

/// Whether it stores integers, which may have been wider.
fn may_narrow(store: InstructionValue) -> bool {
    operand(store, VALUE).is_some_and(|value| value.into_vector_value().get_type().get_element_type().is_int_type())
}
