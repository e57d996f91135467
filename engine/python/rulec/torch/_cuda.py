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


def to_gpu_array(tensor: torch.Tensor, order: Order | None) -> _memory.Tensor:
    ordered = tensor if order is None else tensor.permute(order)
    dense = ordered.resolve_conj().resolve_neg().contiguous()
    stream = torch.cuda.current_stream(tensor.device.index)
    return _dlpack.borrow(to_dlpack(dense), stream.cuda_stream or _dlpack.DEFAULT_STREAM)


def from_gpu_array(array: GpuArray, axes: Order | None) -> torch.Tensor:
    """It is copied within the GPU, on the caller's stream.

    Only PyTorch's own memory can be resized, or be kept for other streams by `record_stream`.
    """
    stream = torch.cuda.current_stream(_dlpack.device_of(array)[1])
    # Any stream but the default may be an `ExternalStream`, which is gone by the time that a later call would wait for
    # it. So this call waits, and names a stream that lasts and is idle.
    may_go = stream.cuda_stream != 0
    lasting = _memory.opened(array.gpu).gate() if may_go else _dlpack.DEFAULT_STREAM
    lent = from_dlpack(_dlpack.lend(array, stream=lasting))
    result = (lent if axes is None else lent.permute(axes)).clone()
    if may_go:
        stream.synchronize()
    return result
