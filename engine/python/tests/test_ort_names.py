"""Every public name of ONNX Runtime is rulec's too, or is listed here with the reason why not."""

import enum
import importlib
import inspect
from fnmatch import fnmatchcase

import onnx
import onnxruntime
import pytest

import rulec
import rulec.ort
from rulec.ort._elements import ELEMENTS

EXCLUDED = {
    "rulec runs no model that has a sparse input or output": "*Sparse* as_sparse_tensor ort_value_from_sparse_tensor",
    "adapters are in a file format of ONNX Runtime's own; feed their weights as inputs": """
        AdapterFormat LoraAdapter add_active_adapter""",
    "compiled code goes in rulec's cache or a library, and not in a model's EPContext nodes": """
        ModelCompiler OrtCompile* OrtExternalInitializerInfo OrtEpContextData* *_ep_context_data_read_func
        get_compatibility_info_* get_model_compatibility_* make_get_initializer_location_*""",
    "a package chooses among variants that were compiled for ONNX Runtime's providers": "ModelPackage*",
    "one provider runs the whole model; `rulec inspect --clusters` shows each op's place": """
        OrtEpAssigned* get_provider_graph_assignment_info""",
    "every call has ended when it returns, so there is no stream": "OrtSyncStream create_sync_stream",
    "they describe ONNX Runtime's kernels and plug-ins": """
        get_all_op* get_registered_ep_kernel_defs *Incompatibility* get_hardware_device*""",
    "they are kernels of its quantisation tools, and no part of inference": "quantize_* pack_fp4_*",
    "they are helpers of its implementation": """
        import_capi_exception SessionObjectInitializer get_session_initializer check_and_normalize_provider_args
        get_ort_device_type get_vendor_id_for_device_type push_back_batch is_opset_supported allowReleasedOpsetsOnly""",
}
MODULES = [
    "",
    ".backend",
    ".backend.backend",
    ".backend.backend_rep",
    ".capi._pybind_state",
    ".capi.onnxruntime_pybind11_state",
    ".capi.onnxruntime_inference_collection",
    ".capi.build_and_package_info",
]
PATTERNS = [pattern for patterns in EXCLUDED.values() for pattern in patterns.split()]


def public_names(module):
    """Less what it has only imported from elsewhere."""
    for name, value in vars(module).items():
        home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "onnxruntime")
        is_plain_module = inspect.ismodule(value) and hasattr(value, "__file__")
        if not name.startswith("_") and home.startswith("onnxruntime") and not is_plain_module:
            yield name


def members(theirs):
    if hasattr(theirs, "__members__"):
        return list(theirs.__members__)
    return [name for name in dir(theirs) if not name.startswith("_") and not issubclass(theirs, Exception)]


def has_member(ours, name):
    if ours is rulec.OrtMemoryInfo:
        ours = rulec.get_ep_devices()[-1].memory_info(rulec.OrtDeviceMemoryType.DEFAULT)
    return hasattr(ours, name) or name in getattr(ours, "__annotations__", {})


def missing_names():
    """As pairs of the owner and the name."""
    for suffix in MODULES:
        theirs, ours = (importlib.import_module(package + suffix) for package in ("onnxruntime", "rulec.ort"))
        for name in public_names(theirs):
            value = getattr(theirs, name)
            if not hasattr(ours, name):
                yield suffix, name
            # The native module's classes of these names are inner layers, which rulec does not have apart.
            elif inspect.isclass(value) and value is getattr(onnxruntime, name, value):
                yield from ((name, member) for member in members(value) if not has_member(getattr(ours, name), member))


def test_each_name_is_present_or_excluded_with_a_reason():
    missing = set(missing_names())
    assert sorted(pair for pair in missing if not any(fnmatchcase(pair[1], pattern) for pattern in PATTERNS)) == []
    assert [pattern for pattern in PATTERNS if not any(fnmatchcase(name, pattern) for _, name in missing)] == []


def test_the_package_has_the_same_names_and_its_own_version():
    assert all(getattr(rulec, name) is getattr(rulec.ort, name) for name in rulec.ort.__all__)
    assert all(hasattr(rulec, name) for name in rulec.__all__)
    assert rulec.ort.__version__ == onnxruntime.__version__ != rulec.__version__


@pytest.mark.parametrize(
    "name", [name for name in rulec.ort.__all__ if isinstance(getattr(rulec, name), enum.EnumType)]
)
def test_an_enumeration_has_the_same_numbers(name):
    ours, theirs = (getattr(module, name).__members__ for module in (rulec, onnxruntime))
    assert dict(ours) == {key: int(value) for key, value in theirs.items()}


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue", "OrtDevice"])
def test_methods_take_the_same_arguments(name):
    for member in members(getattr(onnxruntime, name)):
        ours, theirs = (getattr(getattr(module, name), member, None) for module in (rulec, onnxruntime))
        if ours:
            wanted = list(inspect.signature(theirs).parameters)
            assert list(inspect.signature(ours).parameters)[: len(wanted)] == wanted, member


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_defaults(name):
    ours, theirs = getattr(rulec, name)(), getattr(onnxruntime, name)()
    for setting in type(ours).__annotations__:
        assert str(getattr(ours, setting)) == str(getattr(theirs, setting)), setting


def test_element_types_are_those_of_onnx():
    types = onnx.TensorProto.DataType.items()
    wanted = {code: (name.lower(), onnx.helper.tensor_dtype_to_np_dtype(code)) for name, code in types if code}
    assert {element.code: (element.spelling, element.dtype) for element in ELEMENTS} == wanted
