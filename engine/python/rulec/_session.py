"""The name under which a pickle finds the class of a session."""

from .ort import InferenceSession

__all__ = ["InferenceSession"]
