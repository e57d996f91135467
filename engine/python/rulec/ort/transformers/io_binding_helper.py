"""Conversions between the names of element types, which Optimum uses."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from typing import Any

from rulec import ArgumentError
from rulec.ort import InferenceSession, NodeArg
from rulec.ort._elements import ELEMENTS, Element, element_of


def _spelled(ort_type: str) -> Element:
    for element in ELEMENTS:
        if element.tensor_type == ort_type:
            return element
    raise ArgumentError(f"`{ort_type}` is not the type of a tensor")


def _in_numpy(element: Element) -> Any:
    return bool if element.name == "bool" else element.dtype.type


def _in_torch(element: Element) -> Any:
    if (dtype := getattr(importlib.import_module("torch"), element.name, None)) is None:
        raise ArgumentError(f"PyTorch has no {element.tensor_type}")
    return dtype


def _type_among(ports: Iterable[NodeArg], side: str, name: str) -> str:
    for port in ports:
        if port.name == name:
            return port.type
    raise ArgumentError(f"the model has no {side} `{name}`")


def _by_port(session: InferenceSession, convert: Callable[[str], Any]) -> dict[str, Any]:
    return {port.name: convert(port.type) for port in session.get_inputs() + session.get_outputs()}


class TypeHelper:
    """An `ort_type` is a text such as `tensor(float)`. Only the methods that name PyTorch import it."""

    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_among(ort_session.get_inputs(), "input", name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_among(ort_session.get_outputs(), "output", name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return _spelled(ort_type).code

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _in_numpy(_spelled(ort_type))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return _in_torch(_spelled(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return _in_torch(element_of(numpy_type))

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        for element in ELEMENTS:
            if str(torch_type) == f"torch.{element.name}":
                return _in_numpy(element)
        raise ArgumentError(f"{torch_type} is not one of ONNX's element types")

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return _by_port(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _by_port(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _by_port(ort_session, TypeHelper.ort_type_to_torch_type)
