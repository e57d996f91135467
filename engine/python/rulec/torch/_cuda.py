"""Tensors on a GPU, which pass by DLPack and never through the host.

A part reads its inputs where they lie, once the caller's current stream has written them. It waits for no other stream.
"""

from __future__ import annotations

import torch
from torch.utils.dlpack import from_dlpack, to_dlpack

from .._native import GpuArray
from ..ort import _dlpack, _memory
from ._tensors import Order


def gpu_of(value: object) -> str | None:
    """rulec's name for the GPU that a tensor is on."""
    return _dlpack.gpu_numbered(value.device.index) if isinstance(value, torch.Tensor) and value.is_cuda else None


def _current_stream(gpu: int) -> int:
    """PyTorch never destroys a stream that it has made."""
    return torch.cuda.current_stream(gpu).cuda_stream or _dlpack.DEFAULT_STREAM


def to_gpu_array(tensor: torch.Tensor, order: Order | None) -> _memory.Tensor:
    ordered = tensor if order is None else tensor.permute(order)
    dense = ordered.resolve_conj().resolve_neg().contiguous()
    return _dlpack.borrow(to_dlpack(dense), _current_stream(tensor.device.index))


def from_gpu_array(array: GpuArray, axes: Order | None) -> torch.Tensor:
    """It is copied within the GPU, on the caller's stream.

    Only PyTorch's own memory can be resized, or be kept for other streams by `record_stream`.
    """
    lent = from_dlpack(_dlpack.lend(array, stream=_current_stream(_dlpack.device_of(array)[1])))
    return (lent if axes is None else lent.permute(axes)).clone()
