"""Generators of StableHLO cases, and the settings under which JAX writes them."""

import os

os.environ["JAX_PLATFORMS"] = "cpu"

import jax

jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")  # no folders in loc(...)
