"""Generators of TensorFlow cases, and the settings that must precede TensorFlow's import."""

import os

os.environ |= {"KERAS_BACKEND": "tensorflow", "TF_ENABLE_ONEDNN_OPTS": "0", "TF_XLA_FLAGS": "--tf_xla_auto_jit=-1"}
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
