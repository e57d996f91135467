"""Which providers are listed, against a mock of NVIDIA's driver. It logs each call on standard error."""

import os
import subprocess
import sys

import pytest

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def python(driver, capability, code):
    environment = os.environ | {"LD_LIBRARY_PATH": str(driver), "MOCK_CAPABILITY": str(capability)}
    command = [sys.executable, "-c", f"import rulec; {code}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.mark.parametrize(("capability", "providers"), [(75, [CUDA, CPU]), (70, [CPU])])
def test_only_a_gpu_that_will_start_is_listed_and_cuda_is_not_initialised(driver, capability, providers):
    done = python(driver, capability, "print(*rulec.get_available_providers())")
    assert done.stdout.split() == providers
    assert "cuInit" not in done.stderr


@pytest.mark.parametrize(("capability", "providers"), [(75, [CUDA, CPU]), (70, [CPU])])
def test_a_session_falls_back_from_a_gpu_that_is_too_old(driver, graph, capability, providers):
    model = graph("graph(x: f32[2]) { Neg(x) }")
    code = f"print(*rulec.InferenceSession({str(model)!r}, providers={[CUDA, CPU]}).get_providers())"
    done = python(driver, capability, code)
    assert done.stdout.split() == providers
    assert ("is not available" in done.stderr) == (CUDA not in providers)


def test_a_session_moves_between_providers(driver, graph):
    code = f"""session = rulec.InferenceSession({str(graph("graph(x: f32[2]) { Neg(x) }"))!r})
session.set_providers([{CUDA!r}], [{{"device_id": 0}}])
print(*session.get_providers(), session.get_provider_options()[{CUDA!r}]["device_id"], rulec.get_device())
session.set_providers([{CPU!r}])
print(*session.get_providers(), *session.run(None, {{"x": [1.0, 2.0]}})[0])"""
    assert python(driver, 80, code).stdout.split() == [CUDA, CPU, "0", "GPU", CPU, "-1.0", "-2.0"]


@pytest.mark.parametrize(
    ("call", "warning"), [("cuDevicePrimaryCtxRetain", "cannot start"), ("cuMemcpyHtoD", "failed")]
)
def test_a_gpu_that_fails_gives_way_to_the_cpu(driver, graph, monkeypatch, call, warning):
    model = str(graph("graph(x: f32[2]) { Neg(x) }"))
    code = f"""session = rulec.InferenceSession({model!r}, providers=[{CUDA!r}], enable_fallback=FALLS_BACK)
print(*session.run(None, {{"x": [1.0, 2.0]}})[0], *session.get_providers())"""
    calls = python(driver, 80, code.replace("FALLS_BACK", "1")).stderr.split()
    monkeypatch.setenv("MOCK_FAIL", str(1 + max(at for at, name in enumerate(calls) if name.startswith(call))))
    done = python(driver, 80, code.replace("FALLS_BACK", "1"))
    assert done.stdout.split() == ["-1.0", "-2.0", CPU] and f"{CUDA} {warning}" in done.stderr
    with pytest.raises(subprocess.CalledProcessError) as raised:
        python(driver, 80, code.replace("FALLS_BACK", "0"))
    assert "rulec.DeviceError" in raised.value.stderr


def test_values_and_bindings_reach_a_gpus_memory(driver, graph):
    """The mock runs no kernel, so the session is on the CPU. It ends the process on a leak or a copy out of bounds."""
    code = f"""import numpy as np
session = rulec.InferenceSession({str(graph("graph(x: f32[2]) -> (y) { Neg(x) }"))!r})
x = rulec.OrtValue.ortvalue_from_numpy(np.array([1, 2], np.float32), "cuda", 0)
y = rulec.OrtValue.ortvalue_from_shape_and_type([2], np.float32, "cuda", 0)
shared, binding = rulec.OrtValue.from_dlpack(x), session.io_binding()
shared.update_inplace(np.array([3, 4], np.float32))
binding.bind_ortvalue_input("x", x)
binding.bind_output("y", "cuda", 0, np.float32, [2], y.data_ptr())
session.run_with_iobinding(binding)
print(*y.numpy(), shared.device_name(), *shared.__dlpack_device__())
del shared"""
    assert python(driver, 80, code).stdout.split() == ["-3.0", "-4.0", "cuda", "2", "0"]
