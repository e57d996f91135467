//! A kernel's types and expressions in LLVM IR.

use inkwell::attributes::AttributeLoc;
use inkwell::types::{BasicType, BasicTypeEnum, IntType, VectorType};
use inkwell::values::{InstructionOpcode as Opcode, IntValue, VectorValue};
use inkwell::{FloatPredicate, IntPredicate};
use rulec_ir::{Compare, DType};

use super::statement::{Built, Parameter, Translator, Value, flag, present};
use crate::kernel::{Arithmetic, Expression, Function, Register, Ty};

/// The one of three choices that suits `dtype`. Bools count as unsigned.
fn by_class<T>(dtype: DType, float: T, signed: T, unsigned: T) -> T {
    match dtype {
        _ if dtype.is_float() => float,
        _ if dtype.is_signed_int() => signed,
        _ => unsigned,
    }
}

fn opcode(op: Arithmetic, dtype: DType) -> Opcode {
    match op {
        Arithmetic::Add => by_class(dtype, Opcode::FAdd, Opcode::Add, Opcode::Add),
        Arithmetic::Sub => by_class(dtype, Opcode::FSub, Opcode::Sub, Opcode::Sub),
        Arithmetic::Mul => by_class(dtype, Opcode::FMul, Opcode::Mul, Opcode::Mul),
        Arithmetic::Div => by_class(dtype, Opcode::FDiv, Opcode::SDiv, Opcode::UDiv),
        Arithmetic::Rem => by_class(dtype, Opcode::FRem, Opcode::SRem, Opcode::URem),
        Arithmetic::And => Opcode::And,
        Arithmetic::Or => Opcode::Or,
        Arithmetic::Xor => Opcode::Xor,
        Arithmetic::Shl => Opcode::Shl,
        Arithmetic::Shr => by_class(dtype, Opcode::LShr, Opcode::AShr, Opcode::LShr),
    }
}

fn width(dtype: DType) -> usize {
    if dtype == DType::Bool { 1 } else { dtype.bits() }
}

impl<'c> Translator<'_, 'c> {
    fn int_type(&self, dtype: DType) -> IntType<'c> {
        match width(dtype) {
            1 => self.context.bool_type(),
            8 => self.context.i8_type(),
            16 => self.context.i16_type(),
            32 => self.context.i32_type(),
            _ => self.context.i64_type(),
        }
    }

    pub fn llvm_type(&self, Ty { dtype, lanes }: Ty) -> BasicTypeEnum<'c> {
        let float = if dtype == DType::F64 { self.context.f64_type() } else { self.context.f32_type() };
        match (dtype.is_float(), lanes) {
            (true, 1) => float.into(),
            (true, _) => float.vec_type(lanes as u32).into(),
            (false, 1) => self.int_type(dtype).into(),
            (false, _) => self.int_type(dtype).vec_type(lanes as u32).into(),
        }
    }

    fn half_type(&self, lanes: usize) -> BasicTypeEnum<'c> {
        let half = self.context.f16_type();
        if lanes == 1 { half.into() } else { half.vec_type(lanes as u32).into() }
    }

    pub fn constant_vector(&self, ty: IntType<'c>, values: impl Iterator<Item = usize>) -> VectorValue<'c> {
        VectorType::const_vector(&values.map(|value| ty.const_int(value as u64, false)).collect::<Vec<_>>())
    }

    pub fn lane(&self, lane: usize) -> IntValue<'c> {
        self.context.i32_type().const_int(lane as u64, false)
    }

    pub fn expression(&self, expression: &Expression, ty: Ty) -> Built<Value<'c>> {
        let (builder, result) = (&self.builder, self.llvm_type(ty));
        let value = match *expression {
            Expression::Constant(bits) => {
                let bits = self.int_type(ty.dtype).const_int(bits & (u64::MAX >> (64 - width(ty.dtype))), false);
                builder.build_bit_cast(bits, result, "")?
            }
            Expression::LaneNumbers => self.constant_vector(self.context.i64_type(), 0..ty.lanes).into(),
            Expression::Argument(position) if self.is_gpu() => self.gpu_argument(position)?,
            Expression::Argument(position) => self.argument(position, result)?,
            Expression::FirstTask => self.parameter(Parameter::FirstTask),
            Expression::EndTask => self.parameter(Parameter::EndTask),
            Expression::Splat(scalar) => {
                let empty = result.into_vector_type().get_poison();
                let first = builder.build_insert_element(empty, self.value(scalar), self.lane(0), "")?;
                self.shuffle(first, empty, &vec![0; ty.lanes])?
            }
            Expression::Shuffle(a, b, ref picks) => {
                self.shuffle(self.value(a).into_vector_value(), self.value(b).into_vector_value(), picks)?
            }
            Expression::Arithmetic(op, a, b) => {
                builder.build_binop(opcode(op, ty.dtype), self.value(a), self.value(b), "")?
            }
            Expression::Compare(op, a, b) => self.compare(op, a, b)?,
            Expression::Select(condition, a, b) => match self.value(condition) {
                Value::VectorValue(mask) => builder.build_select(mask, self.value(a), self.value(b), "")?,
                flag => builder.build_select(flag.into_int_value(), self.value(a), self.value(b), "")?,
            },
            Expression::Call(function, ref operands) => self.function(function, operands, ty)?,
            Expression::Convert(value) => self.convert(value, ty)?,
            Expression::Scale(value, power) => {
                let (value, power) = (self.value(value), self.value(power));
                present(self.intrinsic("llvm.ldexp", &[result, power.get_type()], &[value, power])?)?
            }
            Expression::Any(flags) => {
                let flags = self.value(flags);
                present(self.intrinsic("llvm.vector.reduce.or", &[flags.get_type()], &[flags])?)?
            }
            Expression::Truncate(value) => builder.build_cast(Opcode::FPToSI, self.value(value), result, "")?,
            Expression::WidenHalf(bits) => {
                let halves = builder.build_bit_cast(self.value(bits), self.half_type(ty.lanes), "")?;
                builder.build_cast(Opcode::FPExt, halves, result, "")?
            }
            Expression::NarrowHalf(value) => {
                let halves = builder.build_cast(Opcode::FPTrunc, self.value(value), self.half_type(ty.lanes), "")?;
                builder.build_bit_cast(halves, result, "")?
            }
            Expression::BytePairs(a, b) => {
                let name = if ty.lanes == 32 { "llvm.x86.avx512.pmaddubs.w.512" } else { "llvm.x86.avx2.pmadd.ub.sw" };
                present(self.intrinsic(name, &[], &[self.bytes(a)?, self.bytes(b)?])?)?
            }
            Expression::PairSums(pairs) => {
                let name = if ty.lanes == 16 { "llvm.x86.avx512.pmaddw.d.512" } else { "llvm.x86.avx2.pmadd.wd" };
                let ones = self.constant_vector(self.context.i16_type(), std::iter::repeat_n(1, 2 * ty.lanes));
                present(self.intrinsic(name, &[], &[self.value(pairs), ones.into()])?)?
            }
            Expression::SignedByteProducts(a, b, sum) => {
                let operands = [self.value(sum), self.bytes(a)?, self.bytes(b)?];
                present(self.intrinsic("llvm.aarch64.neon.sdot", &[result, operands[1].get_type()], &operands)?)?
            }
            Expression::Bf16Products(a, b, sum) => {
                let pairs = self.context.bf16_type().vec_type(2 * ty.lanes as u32);
                let [a, b] = [a, b].map(|words| builder.build_bit_cast(self.value(words), pairs, ""));
                let operands = [self.value(sum), a?, b?];
                present(match ty.lanes {
                    16 => self.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", &[], &operands)?,
                    _ => self.intrinsic("llvm.aarch64.neon.bfdot", &[result, pairs.into()], &operands)?,
                })?
            }
            Expression::ByteProducts(a, b, sum) if self.is_gpu() => self.gpu_byte_products([a, b, sum], ty)?,
            Expression::ByteProducts(a, b, sum) => {
                let name = format!("llvm.x86.avx512.vpdpbusd.{}", ty.lanes * 32);
                present(self.intrinsic(&name, &[], &[self.value(sum), self.bytes(a)?, self.bytes(b)?])?)?
            }
            Expression::Bitcast(value) => builder.build_bit_cast(self.value(value), result, "")?,
            Expression::Load(ref access) if self.is_gpu() => self.gpu_load(access, ty)?,
            Expression::Load(ref access) => present(self.load(access, ty)?)?,
            Expression::Simt(ref operation) => self.simt(operation, ty)?,
        };
        Ok(value)
    }

    fn bytes(&self, words: Register) -> Built<Value<'c>> {
        let bytes = self.llvm_type(Ty { dtype: DType::I8, lanes: 4 * self.ty(words).lanes });
        Ok(self.builder.build_bit_cast(self.value(words), bytes, "")?)
    }

    fn shuffle(&self, a: VectorValue<'c>, b: VectorValue<'c>, picks: &[usize]) -> Built<Value<'c>> {
        let mask = self.constant_vector(self.context.i32_type(), picks.iter().copied());
        let picked = self.builder.build_shuffle_vector(a, b, mask, "")?;
        Ok(if picks.len() == 1 { self.builder.build_extract_element(picked, self.lane(0), "")? } else { picked.into() })
    }

    fn compare(&self, op: Compare, a: Register, b: Register) -> Built<Value<'c>> {
        let (builder, dtype) = (&self.builder, self.ty(a).dtype);
        let (float, signed, unsigned) = match op {
            Compare::Eq => (FloatPredicate::OEQ, IntPredicate::EQ, IntPredicate::EQ),
            Compare::Lt => (FloatPredicate::OLT, IntPredicate::SLT, IntPredicate::ULT),
            Compare::Le => (FloatPredicate::OLE, IntPredicate::SLE, IntPredicate::ULE),
        };
        let int = if dtype.is_signed_int() { signed } else { unsigned };
        Ok(match (self.value(a), self.value(b)) {
            (Value::FloatValue(a), Value::FloatValue(b)) => builder.build_float_compare(float, a, b, "")?.into(),
            (Value::IntValue(a), Value::IntValue(b)) => builder.build_int_compare(int, a, b, "")?.into(),
            (a, b) if dtype.is_float() => {
                builder.build_float_compare(float, a.into_vector_value(), b.into_vector_value(), "")?.into()
            }
            (a, b) => builder.build_int_compare(int, a.into_vector_value(), b.into_vector_value(), "")?.into(),
        })
    }

    fn convert(&self, source: Register, ty: Ty) -> Built<Value<'c>> {
        let (from, to) = (self.ty(source).dtype, ty.dtype);
        let (value, result) = (self.value(source), self.llvm_type(ty));
        let opcode = match (from.is_float(), to.is_float()) {
            (true, false) => {
                let name = if to.is_signed_int() { "llvm.fptosi.sat" } else { "llvm.fptoui.sat" };
                return present(self.intrinsic(name, &[result, value.get_type()], &[value])?);
            }
            (false, true) if from.is_signed_int() => Opcode::SIToFP,
            (false, true) => Opcode::UIToFP,
            _ if width(from) == width(to) => return Ok(value),
            _ if width(from) < width(to) => by_class(from, Opcode::FPExt, Opcode::SExt, Opcode::ZExt),
            _ => by_class(from, Opcode::FPTrunc, Opcode::Trunc, Opcode::Trunc),
        };
        Ok(self.builder.build_cast(opcode, value, result, "")?)
    }

    fn function(&self, function: Function, operands: &[Register], ty: Ty) -> Built<Value<'c>> {
        let operands: Vec<Value> = operands.iter().map(|&operand| self.value(operand)).collect();
        let name = match function {
            Function::MulAdd => "llvm.fmuladd",
            Function::Min => by_class(ty.dtype, "llvm.minimum", "llvm.smin", "llvm.umin"),
            Function::Max => by_class(ty.dtype, "llvm.maximum", "llvm.smax", "llvm.umax"),
            Function::Abs => "llvm.fabs",
            Function::CopySign => "llvm.copysign",
            Function::Floor => "llvm.floor",
            Function::Ceil => "llvm.ceil",
            Function::Round => "llvm.roundeven",
            Function::Sqrt => "llvm.sqrt",
            Function::Library(name) => return self.library_call(name, &operands, ty),
        };
        present(self.intrinsic(name, &[self.llvm_type(ty)], &operands)?)
    }

    /// A loop with one call for each lane.
    fn library_call(&self, name: &str, operands: &[Value<'c>], ty: Ty) -> Built<Value<'c>> {
        let name = if ty.dtype == DType::F32 { format!("{name}f") } else { name.to_string() };
        let function = self.module.get_function(&name).unwrap_or_else(|| {
            let scalar = self.llvm_type(Ty { lanes: 1, ..ty });
            let function =
                self.module.add_function(&name, scalar.fn_type(&vec![scalar.into(); operands.len()], false), None);
            // LLVM would otherwise swap it for relatives, such as `exp10`, that not every C library has.
            function.add_attribute(AttributeLoc::Function, flag(self.context, "nobuiltin"));
            // So a loop that seldom calls it keeps its values in registers.
            function.add_attribute(AttributeLoc::Function, flag(self.context, "cold"));
            function
        });
        if ty.lanes == 1 {
            return present(self.call(function, operands)?);
        }
        let (builder, [body, exit]) = (&self.builder, self.new_blocks());
        let before = builder.get_insert_block().ok_or("the builder is not positioned")?;
        builder.build_unconditional_branch(body)?;
        builder.position_at_end(body);
        let (counter, so_far) =
            (builder.build_phi(self.context.i32_type(), "")?, builder.build_phi(self.llvm_type(ty), "")?);
        let lane = counter.as_basic_value().into_int_value();
        let scalars =
            operands.iter().map(|operand| Ok(builder.build_extract_element(operand.into_vector_value(), lane, "")?));
        let scalar = present(self.call(function, &scalars.collect::<Built<Vec<_>>>()?)?)?;
        let results = builder.build_insert_element(so_far.as_basic_value().into_vector_value(), scalar, lane, "")?;
        let next = builder.build_int_add(lane, self.lane(1), "")?;
        counter.add_incoming(&[(&self.lane(0), before), (&next, body)]);
        so_far.add_incoming(&[(&operands[0], before), (&results, body)]);
        let more = builder.build_int_compare(IntPredicate::ULT, next, self.lane(ty.lanes), "")?;
        builder.build_conditional_branch(more, body, exit)?;
        builder.position_at_end(exit);
        Ok(results.into())
    }
}
