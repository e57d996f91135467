"""The back end on CUDA tensors, with no GPU.

PyTorch makes a tensor of any address that DLPack says is CUDA's, and can trace and view it. So these tensors lie in the
simulator, or in a mock of the driver. PyTorch cannot compute on them: its copy of each result is left out.
"""

import logging
import os
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from test_gpu import calls_of
from torch.utils.dlpack import to_dlpack

import rulec
from rulec.ort import _dlpack
from rulec.torch import backend


def pretend(patch):
    def clone(tensor, real=torch.Tensor.clone, **keywords):
        return tensor if type(tensor) is torch.Tensor and tensor.is_cuda else real(tensor, **keywords)

    patch.setattr(torch.cuda, "_lazy_init", lambda: None)
    patch.setattr(torch.cuda, "current_stream", lambda device=None: SimpleNamespace(cuda_stream=0))
    patch.setattr(torch.Tensor, "clone", clone)


@pytest.fixture
def log(monkeypatch, caplog):
    pretend(monkeypatch)
    monkeypatch.setattr(_dlpack, "_GPU_KIND", "cuda-sim")
    torch.compiler.reset()
    with caplog.at_level(logging.INFO, "rulec.torch"), torch.no_grad():
        yield caplog
    assert not [record for record in caplog.records if record.name == "rulec.torch" and record.levelno > logging.INFO]


def to_gpu(tensor):
    return torch.from_dlpack(rulec.OrtValue.ortvalue_from_numpy(tensor.numpy(), _dlpack._GPU_KIND))


def value_of(tensor):
    return rulec.OrtValue.from_dlpack(to_dlpack(tensor))


def to_host(tensor):
    assert tensor.is_cuda
    return torch.from_numpy(value_of(tensor).numpy())


def test_weights_on_a_gpu_are_read_where_they_lie_and_are_never_stale(log):
    layer, x = torch.nn.Linear(8, 4), torch.randn(3, 8)
    moved = torch.nn.Linear(8, 4)
    moved.weight, moved.bias = (torch.nn.Parameter(to_gpu(weight)) for weight in [layer.weight, layer.bias])
    fast = torch.compile(moved, backend=backend, fullgraph=True)
    for _ in range(2):
        torch.testing.assert_close(to_host(fast(to_gpu(x))), layer(x), atol=1e-4, rtol=1e-4)
        value_of(moved.weight).update_inplace(layer.weight.mul_(2).numpy())
    assert [text for text in log.messages if text.startswith("compiling")] == [log.messages[0]]


def test_results_have_eagers_strides_and_devices_at_any_size(log):
    def function(image, scale):
        return image * scale, image.sum(1).cpu(), scale + 1

    fast, scale = torch.compile(function, backend=backend, fullgraph=True, dynamic=True), torch.tensor(2.0)
    for batch in [2, 5]:
        image = torch.randn(batch, 6, 7, 3)
        scaled, *others = fast(to_gpu(image).permute(0, 3, 1, 2), scale)
        wanted, *wanted_others = function(image.permute(0, 3, 1, 2), scale)
        assert scaled.stride() == wanted.stride()
        torch.testing.assert_close([to_host(scaled.permute(0, 2, 3, 1)), *others], [image * 2, *wanted_others])


def test_a_session_takes_pytorchs_tensors_and_gives_values_that_it_takes(log, graph, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "default_stream", torch.cuda.current_stream)
    session = rulec.InferenceSession(graph("graph(x: f32[N]) -> (y) { Neg(x) }"), device="cuda-sim")
    x, binding = to_gpu(torch.arange(4.0)), session.io_binding()
    assert session.run(None, {"x": x})[0].tolist() == [0, -1, -2, -3]
    binding.bind_ortvalue_input("x", rulec.OrtValue.from_dlpack(x))
    binding.bind_output("y", "cuda-sim")
    session.run_with_iobinding(binding)
    assert to_host(torch.from_dlpack(binding.get_outputs()[0])).tolist() == [0, -1, -2, -3]
    assert session._native.copied_bytes()["cuda-sim"] == 16, "only the first run has fetched anything"


def call_with_work_pending(driver):
    pretend(pytest.MonkeyPatch())
    fast, x = torch.compile(torch.neg, backend=backend, fullgraph=True), to_gpu(torch.zeros(256))
    for step in range(6):
        if step == 3:
            print("warm", file=sys.stderr, flush=True)
            before = driver.copied()
        driver.use(x.data_ptr(), 1)
        x = fast(x)
    assert not np.any(driver.copied() - before)
    print("done", file=sys.stderr, flush=True)
    # Dynamo keeps the session, which the mock would take for a leak.
    os._exit(0)


def test_a_call_waits_for_the_callers_stream_and_copies_nothing_through_the_host(driver):
    calls = calls_of(call_with_work_pending, driver)
    assert set(calls[: calls.index("done")]) == {"cuStreamSynchronize", "cuLaunchKernel"}


def call_on_streams_that_are_destroyed(driver):
    def clone(tensor):
        driver.use(tensor.data_ptr(), handle.value)
        return tensor

    pretend(pytest.MonkeyPatch())
    fast, x = torch.compile(torch.neg, backend=backend, fullgraph=True), to_gpu(torch.zeros(256))
    fast(x)
    torch.Tensor.clone = clone
    for _ in range(3):
        with driver.stream() as handle:
            wait = partial(driver.library.cuStreamSynchronize, handle)
            stream = SimpleNamespace(cuda_stream=handle.value, synchronize=wait)
            torch.cuda.current_stream = lambda device=None, stream=stream: stream
            fast(x)
    os._exit(0)


def test_a_call_keeps_no_handle_of_the_callers_stream(driver):
    calls_of(call_on_streams_that_are_destroyed, driver)
