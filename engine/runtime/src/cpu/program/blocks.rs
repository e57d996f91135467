//! A run of a plan that has a flow: each block's launches, on the registers that its step names.

use rulec_codegen::{Buffer, Flow, Plan, Register};
use rulec_ir::{Bindings, Datum, ErrorKind, Tensor};

use super::registers::{Registers, copy};
use super::steps::Follower;
use super::{Frame, Program, Workspace};
use crate::memory::Pages;
use crate::sizes::{Sizes, shape, size, tensor};
use crate::{Pool, Profile, RunError};

impl Program {
    /// Runs a plan that has a flow, on inputs that have been checked.
    pub(super) fn follow(
        &self,
        flow: &Flow,
        Workspace { arena, frame, block_sizes, measured, registers, .. }: &mut Workspace,
        pool: &Pool,
        data: &mut Vec<Datum>,
        bindings: &Bindings,
        mut profile: Profile,
    ) -> Result<(), RunError> {
        block_sizes.resize_with(self.plan.blocks.len(), Sizes::default);
        measured.clone_from(bindings);
        registers.start(flow.registers, data.iter().filter_map(Datum::as_tensor).map(Tensor::bytes));
        let run_block =
            &mut |number: usize, ports: [&[Register]; 2], registers: &mut Registers, bindings: &Bindings| {
                let (block, sizes) = (&self.plan.blocks[number], &mut block_sizes[number]);
                sizes.set(block, bindings).map_err(|error| match error.kind() {
                    ErrorKind::Run => RunError::Unforeseen(error.to_string()),
                    _ => error,
                })?;
                self.place_block((block, sizes), ports, registers, arena, frame)?;
                for launch in block.launches.iter().zip(&sizes.calls) {
                    // SAFETY: as in a plan with no flow. Each register that it reads has the type of its input.
                    unsafe { self.perform(pool, launch, frame, bindings, &mut profile)? };
                }
                self.fill_other_outputs(block, ports[1], registers, frame, bindings)
            };
        Follower { registers, bindings: measured, run_block, draws: &self.draws, meter: &self.meter }
            .follow(&flow.steps)?;

        let inputs = self.plan.inputs.len();
        let mut outputs: Vec<Tensor> = Vec::with_capacity(flow.outputs.len());
        for (port, &register) in self.plan.outputs.iter().zip(&flow.outputs) {
            let bytes = match flow.outputs[..outputs.len()].iter().position(|&earlier| earlier == register) {
                Some(earlier) => outputs[earlier].bytes().clone(),
                None if register < inputs => tensor(&data[register])?.bytes().clone(),
                // SAFETY: the steps have written each output's register.
                None => unsafe { registers.take(register, &self.meter)? },
            };
            outputs.push(Tensor::from_bytes(port.dtype, shape(&port.shape, measured)?, bytes)?);
        }
        data.splice(.., outputs.into_iter().map(Datum::from));
        Ok(())
    }

    /// Gives `frame` the addresses of a block's buffers. A result lies in the register of the first output that has it.
    fn place_block(
        &self,
        (block, sizes): (&Plan, &Sizes),
        [reads, writes]: [&[Register]; 2],
        registers: &mut Registers,
        arena: &mut Pages,
        frame: &mut Frame,
    ) -> Result<(), RunError> {
        let arena = arena.reserve(sizes.arena, &self.meter)?;
        frame.addresses.clear();
        frame.addresses.extend(block.buffers.iter().zip(&sizes.buffers).map(|(buffer, &number)| match *buffer {
            Buffer::Input(position) => registers.address(reads[position]),
            _ => self.lasting_address(buffer, arena as usize + number),
        }));
        for (port, &register) in block.outputs.iter().zip(writes) {
            let index = port.buffer.index();
            if matches!(block.buffers[index], Buffer::Result { .. }) && frame.addresses[index] == 0 {
                frame.addresses[index] = registers.renew(register, sizes.buffers[index], &self.meter)?;
            }
        }
        Ok(())
    }

    /// Copies each output of a block that is one of its inputs, a constant or an earlier output.
    fn fill_other_outputs(
        &self,
        block: &Plan,
        writes: &[Register],
        registers: &mut Registers,
        frame: &Frame,
        bindings: &Bindings,
    ) -> Result<(), RunError> {
        for (port, &register) in block.outputs.iter().zip(writes) {
            let (buffer, source) = (&block.buffers[port.buffer.index()], frame.addresses[port.buffer.index()]);
            if !matches!(buffer, Buffer::Result { .. }) || source != registers.address(register) {
                let bytes = port.shape.iter().try_fold(port.dtype.size(), |bytes, dim| {
                    size(dim, bindings).map(|size| bytes.saturating_mul(size))
                })?;
                // SAFETY: the buffer holds exactly the output, and is not the room of this register.
                unsafe { copy(source, registers.renew(register, bytes, &self.meter)?, bytes) };
            }
        }
        Ok(())
    }
}
