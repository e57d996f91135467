"""Which ops AOTAutograd spells in others before rulec sees them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

aten, prims = torch.ops.aten, torch.ops.prims

# The dialect has bodies for these that are faster, that rules know, or that need not read an index while tracing.
_KEPT_WHOLE = {
    aten._scaled_dot_product_flash_attention_for_cpu,
    aten.hardsigmoid,
    aten.hardswish,
    aten.logsumexp,
    aten.mish,
    aten.silu,
    aten.softplus,
    aten.take,
}

# These are outside Core ATen, and the core decompositions leave them.
_ALSO_SPELLED = [
    aten._batch_norm_no_update,
    aten._batch_norm_with_update_functional,
    aten._native_batch_norm_legit_functional,
    aten._softmax_backward_data,
    aten._upsample_nearest_exact1d,
    aten._upsample_nearest_exact2d,
    aten._upsample_nearest_exact3d,
    aten.as_strided_copy,
    aten.dist,
    aten.narrow_copy,
    aten.native_batch_norm,
    aten.permute_copy,
    aten.unbind_copy,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_nearest1d,
    aten.upsample_nearest2d,
    aten.upsample_nearest3d,
    aten.upsample_trilinear3d,
    aten.view_copy,
]


def _counted(length: int, *, start: int, step: int, dtype: torch.dtype, device: torch.device, **_: Any) -> torch.Tensor:
    return aten.arange.start_step(start, start + length * step, step, dtype=dtype, device=device)


def _cholesky(a: torch.Tensor, upper: bool = False) -> torch.Tensor:
    return torch.linalg.cholesky(a, upper=upper)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    core = _core_aten_decompositions_post_autograd()
    return {
        **{op: body for op, body in core.items() if getattr(op, "overloadpacket", None) not in _KEPT_WHOLE},
        **get_decompositions(_ALSO_SPELLED),
        aten.cholesky.default: _cholesky,
        # Some decompositions end in this, which is not ATen's.
        prims.iota.default: _counted,
    }
