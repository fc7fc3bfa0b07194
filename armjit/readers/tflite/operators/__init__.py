"""A converter for each operator: a function from a Node to its outputs, registered with `converts`."""

from armjit.readers.tflite.operators import (
    control,
    elementwise,
    indexing,
    mediapipe,
    moving,
    recurrent,
    reducing,
    signals,
    slicing,
    transformers,
    weighted,
)

__all__ = [
    "control",
    "elementwise",
    "indexing",
    "mediapipe",
    "moving",
    "recurrent",
    "reducing",
    "signals",
    "slicing",
    "transformers",
    "weighted",
]
