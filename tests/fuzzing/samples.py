"""Small valid models to mutate: for each format, a function from a random generator to a file's bytes."""

from functools import cache

from armjit.graph import storage
from armjit.readers import read
from armjit.testing import random_case
from tests.onnx import samples as onnx_samples
from tests.tflite import writer

_tflite_models = cache(writer.sample_models)
_onnx_models = cache(onnx_samples.sample_models)


def _tflite(generator):
    return generator.choice(_tflite_models())


def _onnx(generator):
    return generator.choice(_onnx_models())


def _armjit(generator):
    """A random graph or, for control flow, state and the rarer layers, a model of another format."""
    if generator.random() < 0.5:
        return storage.dumps(random_case(generator.getrandbits(32), most_layers=3).network)
    return storage.dumps(read(generator.choice([_tflite, _onnx])(generator)))


SAMPLES = {"tflite": _tflite, "onnx": _onnx, "armjit": _armjit}
