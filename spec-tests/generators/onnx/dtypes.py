"""Print the dtypes that each version of each standard ONNX op takes and gives.

    python -m generators.onnx.dtypes >lang/formats/src/onnx/export/dtypes.txt

`rulec opt` writes no node that this table forbids, since ONNX's checker would refuse it.
"""

from collections.abc import Sequence
from itertools import groupby

import onnx
from onnx.defs import OpSchema

HEADER = """\
# Written by spec-tests/generators/onnx/dtypes.py from ONNX's schemas.
#
# Each line is an op, the first opset that the line holds for, its inputs, `->` and its outputs. A parameter is
# VARIABLE:DTYPES, where bit N of the hexadecimal DTYPES stands for the dtype that ONNX numbers N. Parameters with
# one variable have one dtype, unless that is `_`. `..` repeats the last. A line with no parameters withdraws the op."""
CODES = {f"tensor({name.lower()})": code for name, code in onnx.TensorProto.DataType.items()}


def parameters(formal: Sequence[OpSchema.FormalParameter]) -> list[str]:
    words = []
    for parameter in formal:
        variable = parameter.type_str if parameter.is_homogeneous and "(" not in parameter.type_str else "_"
        words.append(f"{variable}:{sum(1 << CODES[name] for name in parameter.types if name in CODES):x}")
        if parameter.option == OpSchema.FormalParameterOption.Variadic:
            words.append("..")
    return words


def signature(schema: OpSchema) -> list[str]:
    return [] if schema.deprecated else [*parameters(schema.inputs), "->", *parameters(schema.outputs)]


def main() -> None:
    print(HEADER)
    schemas = [schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain]
    schemas.sort(key=lambda schema: (schema.name, schema.since_version))
    for (name, words), versions in groupby(schemas, lambda schema: (schema.name, signature(schema))):
        print(name, next(versions).since_version, *words)


if __name__ == "__main__":
    main()
