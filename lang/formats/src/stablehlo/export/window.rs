//! Convolutions, pooling and running reductions.

use itertools::Itertools;
use rulec_ir::{Dim, Fold, TensorType, Window};

use super::primitive::fold_name;
use super::text::{Writer, Written, array, list, scalar_type, spelled};
use crate::Result;

/// A list for the spatial axes, with entries for the batch and the channels before it.
fn for_all_axes<T: Clone>(unit: T, spatial: &[T]) -> Vec<T> {
    [&[unit.clone(), unit], spatial].concat()
}

fn padding(low: &[Dim], high: &[Dim]) -> String {
    let pairs = list(low.iter().zip(high).map(|(low, high)| list([low, high])));
    format!("padding = dense<{pairs}> : tensor<{}x2xi64>", low.len())
}

impl Writer<'_> {
    /// An attribute cannot hold symbolic padding, so that is added to `x`. Gives what is left to add.
    fn padded(&mut self, x: &Written, fill: &Written, window: &Window) -> Result<(Written, [Vec<Dim>; 2])> {
        let Window { low, high, .. } = window;
        if low.iter().chain(high).all(|amount| amount.as_int().is_some()) {
            return Ok((x.clone(), [low.clone(), high.clone()]));
        }
        let (none, gaps) = (vec![Dim::ZERO; low.len()], vec![0; x.ty.rank()]);
        let x = self.pad(x, fill, &for_all_axes(Dim::ZERO, low), &for_all_axes(Dim::ZERO, high), &gaps)?;
        Ok((x, [none.clone(), none]))
    }

    pub(super) fn convolution(
        &mut self,
        x: &Written,
        w: &Written,
        groups: usize,
        window: &Window,
        ty: TensorType,
    ) -> Result<Written> {
        let zero = self.scalar(0.0, ty.dtype)?;
        let (x, [low, high]) = self.padded(x, &zero, window)?;
        let space: String = (0..low.len()).map(|axis| format!(", {axis}")).collect();
        let attributes = format!(
            "batch_group_count = 1 : i64, dimension_numbers = #stablehlo.conv<[b, f{space}]x[o, i{space}]->[b, f{space}]>, \
             feature_group_count = {groups} : i64, {}, rhs_dilation = {}, window_strides = {}",
            padding(&low, &high),
            array(&window.dilations),
            array(&window.strides),
        );
        Ok(self.generic("stablehlo.convolution", &[x, w.clone()], &attributes, &[], vec![ty]).remove(0))
    }

    pub(super) fn pool(
        &mut self,
        x: &Written,
        fold: Fold,
        sizes: &[usize],
        window: &Window,
        ty: TensorType,
    ) -> Result<Written> {
        let identity = self.identity(fold, ty.dtype)?;
        let (x, [low, high]) = self.padded(x, &identity, window)?;
        let attributes = format!(
            "{}, window_dilations = {}, window_dimensions = {}, window_strides = {}",
            padding(&for_all_axes(Dim::ZERO, &low), &for_all_axes(Dim::ZERO, &high)),
            array(for_all_axes(1, &window.dilations)),
            array(for_all_axes(1, sizes)),
            array(for_all_axes(1, &window.strides)),
        );
        let region = self.combiner(Some(fold), ty.dtype)?;
        Ok(self.generic("stablehlo.reduce_window", &[x, identity], &attributes, &[region], vec![ty]).remove(0))
    }

    /// A window as long as the axis, which is how JAX writes it and what XLA recognises.
    pub(super) fn scan(&mut self, x: &Written, fold: Fold, axis: usize) -> Result<Written> {
        let (ty, rank, length) = (x.ty.clone(), x.ty.rank(), &x.ty.shape[axis]);
        if *length == Dim::ZERO {
            return Ok(x.clone());
        }
        let (mut sizes, mut low, none) = (vec![Dim::ONE; rank], vec![Dim::ZERO; rank], vec![Dim::ZERO; rank]);
        (sizes[axis], low[axis]) = (length.clone(), length - &Dim::ONE);
        let identity = self.identity(fold, ty.dtype)?;
        if length.as_int().is_some() {
            let attributes = format!("{}, window_dimensions = {}", padding(&low, &none), array(&sizes));
            let region = self.combiner(Some(fold), ty.dtype)?;
            return Ok(self
                .generic("stablehlo.reduce_window", &[x.clone(), identity], &attributes, &[region], vec![ty])
                .remove(0));
        }
        let (name, scalar) = (format!("@{}_{}", fold_name(fold), ty.dtype), spelled(&scalar_type(ty.dtype)));
        let body = format!("    %0 = stablehlo.{} %a, %b : {scalar}\n    return %0 : {scalar}\n", fold_name(fold));
        self.functions
            .insert(format!("  func.func private {name}(%a: {scalar}, %b: {scalar}) -> {scalar} {{\n{body}  }}\n"));
        let (sizes, ones) = (self.sizes(&sizes)?, self.sizes(&vec![Dim::ONE; rank])?);
        let amounts = self.sizes_shaped(&low.into_iter().interleave(none).collect_vec(), &[rank, 2])?;
        let operands = [x.clone(), identity, sizes, ones.clone(), ones.clone(), ones, amounts];
        let attributes = format!(
            "api_version = 2 : i32, call_target_name = \"stablehlo.dynamic_reduce_window\", called_computations = [{name}]"
        );
        Ok(self.generic("stablehlo.custom_call", &operands, &attributes, &[], vec![ty]).remove(0))
    }
}
