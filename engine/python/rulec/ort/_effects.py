"""What ONNX Runtime's options mean to rulec.

An option that changes what the user gets is honoured here, or refused, or named in a warning. One that only tunes a
part of ONNX Runtime, such as its arenas, has no effect.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .. import _native
from .._arguments import Choices, with_defaults
from .._native import ArgumentError, UnsupportedError
from . import _providers
from ._amending import require_onnx
from ._enums import GraphOptimizationLevel
from ._errors import ModelLoadCanceled
from ._files import drafting
from ._options import SessionOptions
from ._process import PROCESS, warn
from ._providers import Provider

# ONNX Runtime's optimisers that may change how results are rounded, and the rules that do the same here.
RULES_OF = {
    "AttentionFusion": ["fuse_attention", "fuse_attention_with_any_mask", "fuse_guarded_attention"],
    "ConvAddFusion": ["fold_conv_addend"],
    "ConvBNFusion": ["fold_batch_norm", "fold_batch_norm_into_conv_transpose"],
    "ConvMulFusion": ["fold_conv_factor"],
    "FastGeluFusion": ["fuse_tanh_gelu"],
    "GeluFusion": ["fuse_gelu", "fuse_erfc_gelu"],
    "LayerNormFusion": ["fuse_layer_norm"],
    "MatMulAddFusion": ["fuse_gemm"],
    "MatMul_BatchNormalization_Fusion": ["fold_batch_norm_into_gemm"],
    "MatMulScaleFusion": ["scale_projection", "scale_gemm", "scale_left_operand", "scale_right_operand"],
    "Pad_Fusion": ["fold_pad_into_conv"],
    "SimplifiedLayerNormFusion": ["fuse_rms_norm"],
}

# Config entries that, set to 1, ask for something that rulec does not do.
_UNHEEDED = {
    "session.set_denormal_as_zero": "rulec keeps subnormal numbers",
    "session.strict_shape_type_inference": "rulec does not hold a model to the shapes that it declares",
    "session.allow_released_opsets_only": "rulec loads every opset that it knows",
}
_DATA_FILE = "session.optimized_model_external_initializers_file_name"
_LEAST_EXTERNAL = "session.optimized_model_external_initializers_min_size_in_bytes"
_MAX_SELECTIONS = 8


def check(source: str | bytes, options: SessionOptions) -> None:
    """Refuses what rulec cannot do, before any time is spent."""
    config = options._config
    is_ort_format = source.lower().endswith(".ort") if isinstance(source, str) else source[4:8] == b"ORTM"
    if config.get("session.load_model_format", "ORT" if is_ort_format else "ONNX") == "ORT":
        name = source if isinstance(source, str) else "<model>"
        raise UnsupportedError(f"{name}: rulec does not read the ORT format; load the ONNX file that it was made from")
    if target := options.optimized_model_filepath:
        if config.get("session.save_model_format", Path(target).suffix[1:].upper()) == "ORT":
            raise UnsupportedError(f"{target}: rulec does not write the ORT format; give a name that ends in `.onnx`")
        if data_file := config.get(_DATA_FILE):
            require_onnx(f"`{_DATA_FILE}`")
            if Path(data_file).name != data_file or not config.get(_LEAST_EXTERNAL, "0").isdecimal():
                raise ArgumentError(f"`{_DATA_FILE}` must be a name with no folder, and `{_LEAST_EXTERNAL}` a number")
    if config.get("ep.context_enable") == "1":
        raise UnsupportedError("`ep.context_enable`: rulec keeps compiled code in its cache, and not in a model")
    for key, cause in _UNHEEDED.items():
        if config.get(key) == "1":
            warn(f"`{key}` has no effect: {cause}")
    check_cancellation(options)


def check_cancellation(options: SessionOptions) -> None:
    if options._is_cancelled:
        raise ModelLoadCanceled("the session was not opened, as the load cancellation flag is set")


def needs_gpu(options: SessionOptions) -> bool:
    return options._config.get("session.disable_cpu_ep_fallback") == "1"


def threads(options: SessionOptions) -> int | None:
    count = options.intra_op_num_threads if options.use_per_session_threads else PROCESS.threads
    return count if count > 0 else None


def disabled_optimizers(options: SessionOptions, given: Iterable[str] | None) -> set[str]:
    listed = re.findall(r"\w+", options._config.get("optimization.disable_specified_optimizers", ""))
    return {*listed, *([given] if isinstance(given, str) else given or [])}


def choices(source: str | bytes, options: SessionOptions, disabled: set[str], keywords: Choices) -> dict[str, Any]:
    """rulec's own keywords prevail over the options."""
    chosen = with_defaults(keywords)
    if options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL:
        # The rules that change no bit stay, since only they make the compiled code quick.
        chosen["numerics"] = keywords.get("numerics", "exact")
    # Some optimisers run at two levels, as `GeluFusionL1` and `GeluFusionL2`.
    chosen["disable"] += [rule for name in sorted(disabled) for rule in RULES_OF.get(re.sub(r"L\d$", "", name), [])]
    if options._dims:
        ports = _preview(source, chosen).inputs()
        names = {name for _, _, axes, _ in ports for _, name in axes}
        chosen["dims"] = {name: size for name, size in options._dims.items() if name in names} | chosen["dims"]
    return chosen


def _preview(source: str | bytes, chosen: dict[str, Any]) -> _native.Session:
    """A session that only reads the model."""
    running = {"device": "reference", "threads": 1, "jit": "on", "plugins": [], "seed": 0, "cache": False}
    return _native.Session(source, chosen | {"verify": False}, running, {})


def providers(source: str | bytes, options: SessionOptions, chosen: dict[str, Any]) -> list[Provider]:
    """For a session that is given none itself."""
    if options._delegate:
        metadata = _preview(source, chosen).description()["custom_metadata_map"]
        devices = options._delegate(_providers.get_ep_devices(), metadata, {}, _MAX_SELECTIONS)
    elif options._policy is not None:
        devices = _providers.devices_for(options._policy)
    else:
        return options._providers
    return [Provider.of(device.ep_name, device.ep_options) for device in devices]


def write_optimized(source: str | bytes, options: SessionOptions, disabled: set[str], chosen: dict[str, Any]) -> None:
    """As `rulec opt` would. Its passes are not ONNX Runtime's, so if any of those is unwanted, none of them runs."""
    target, data_file = Path(options.optimized_model_filepath), options._config.get(_DATA_FILE)
    is_plain = disabled or options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
    # The session has tested the rules.
    chosen = chosen | {"verify": False, "pipeline": chosen["pipeline"] or ("none" if is_plain else None)}
    if target.suffix.lower() == ".onnx" and not data_file:
        _native.optimize(source, str(target), None, False, chosen)
        return
    encoded = _native.optimize(source, None, None, False, chosen)[0] or b""
    with drafting(target) as draft:
        if data_file:
            import onnx

            least = int(options._config.get(_LEAST_EXTERNAL, "1024"))
            model = onnx.ModelProto.FromString(encoded)
            for tensor in model.graph.initializer:
                if tensor.HasField("raw_data") and len(tensor.raw_data) >= least:
                    onnx.external_data_helper.set_external_data(tensor, data_file)
            onnx.save_model(model, draft, "protobuf")
        else:
            draft.write_bytes(encoded)
