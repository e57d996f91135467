"""Generators of ONNX cases and models."""
