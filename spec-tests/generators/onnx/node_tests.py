"""Write the ONNX backend node tests as directories.

    python -m generators.onnx.node_tests OUT_DIR

The onnx wheel no longer ships these files, only the code that generates them. Each test gets
OUT_DIR/NAME/model.onnx, test_data_set_N/{input,output}_M.pb and data.json (rtol and atol).
A .pb file holds a TensorProto, SequenceProto, OptionalProto or MapProto, as the type of the
matching graph input or output says. Needs only onnx and numpy.
"""

from __future__ import annotations

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

ENCODERS = {
    "tensor_type": lambda value, name: numpy_helper.from_array(np.asarray(value), name),
    "sequence_type": numpy_helper.from_list,
    "optional_type": numpy_helper.from_optional,
    "map_type": numpy_helper.from_dict,
}


def encode(value: Any, info: onnx.ValueInfoProto) -> bytes:
    if not isinstance(value, onnx.TensorProto):
        value = ENCODERS[info.type.WhichOneof("value")](value, info.name)
    return bytes(value.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the ONNX backend node tests as directories.")
    parser.add_argument("out_dir", type=Path)
    out_dir = parser.parse_args().out_dir
    with warnings.catch_warnings(action="ignore"):  # some cases overflow on purpose
        cases = collect_testcases()
    for case in cases:
        if case.model is None or case.data_sets is None:
            raise ValueError(f"{case.name} has no model or no data")
        folder, graph = out_dir / case.name, case.model.graph
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.onnx").write_bytes(case.model.SerializeToString())
        (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}) + "\n")
        for index, (inputs, outputs) in enumerate(case.data_sets):
            data_set = folder / f"test_data_set_{index}"
            data_set.mkdir(exist_ok=True)
            for kind, values, infos in (("input", inputs, graph.input), ("output", outputs, graph.output)):
                for n, (value, info) in enumerate(zip(values, infos, strict=True)):
                    (data_set / f"{kind}_{n}.pb").write_bytes(encode(value, info))
    print(f"{len({case.name for case in cases})} node tests from onnx {onnx.__version__}")


if __name__ == "__main__":
    main()
