//! Imports and exports small models.

mod onnx;
mod stablehlo;
mod tensorflow;
