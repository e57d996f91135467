"""Runs a library of `rulec build` from a C program. One for another architecture runs under qemu-user."""

from __future__ import annotations

import io
import platform
import re
import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

PROGRAM = Path(__file__).with_name("run_library.c")
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
# All that a library may need at run time.
SYSTEM_LIBRARIES = re.compile(r"(libc|libm|libpthread|ld-linux[\w-]*)\.so\.\d")
THREADS = 2


def encode(tensor: onnx.TensorProto) -> bytes:
    name, data = tensor.name.encode(), numpy_helper.to_array(tensor).tobytes()
    words = [len(name), tensor.data_type, len(tensor.dims), *tensor.dims, len(data)]
    return struct.pack(f"<{len(words)}q", *words) + name + data


def decode(contents: bytes) -> list[np.ndarray]:
    stream, arrays = io.BytesIO(contents), []
    while head := stream.read(24):
        _, dtype, rank = struct.unpack("<3q", head)
        *shape, size = struct.unpack(f"<{rank + 1}q", stream.read(8 * (rank + 1)))
        arrays.append(np.frombuffer(stream.read(size), helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape))
    return arrays


def call(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, errors="replace", timeout=1800)
    if done.returncode != 0:
        raise RuntimeError(f"{Path(str(words[0])).name}: exit {done.returncode}: {done.stderr}")
    return done.stdout


def run(folder: Path, feeds: Sequence[Sequence[onnx.TensorProto]]) -> list[list[np.ndarray]]:
    """The outputs for each feed, from one process that links the `libmodel.so` in `folder`."""
    described = call("readelf", "--file-header", "--dynamic", folder / "libmodel.so")
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", described)
    if not needed or not all(map(SYSTEM_LIBRARIES.fullmatch, needed)):
        raise RuntimeError(f"the library needs {needed}")
    architecture = "aarch64" if "AArch64" in described else "x86_64"
    compiler, emulator = "cc", []
    if architecture != platform.machine():
        triple = f"{architecture}-linux-gnu"
        compiler, emulator = f"{triple}-gcc", [f"qemu-{architecture}", "-L", f"/usr/{triple}"]
    call(
        compiler, *STRICT, PROGRAM, f"-I{folder}", f"-L{folder}", "-lmodel", "-Wl,-rpath,$ORIGIN", "-o", folder / "run"
    )

    pairs = [(folder / f"inputs_{number}", folder / f"outputs_{number}") for number in range(len(feeds))]
    for (inputs, _), feed in zip(pairs, feeds, strict=True):
        inputs.write_bytes(b"".join(map(encode, feed)))
    call(*emulator, folder / "run", folder / "libmodel.weights", THREADS, *(file for pair in pairs for file in pair))
    return [decode(outputs.read_bytes()) for _, outputs in pairs]
