"""Real models on real inputs. These tests skip where the shared models are not at hand."""

import json

import numpy as np
import pytest
from PIL import Image

import armjit

STEPS = 4
"""How far a score may be from LiteRT's. One step of rounding grows from layer to layer."""


@pytest.fixture
def answer(shared_model, shared_input):
    """A function from an input's and a model's name to the model's outputs and the recorded answer."""

    def run(input_name, model_name, backend):
        records = json.loads(shared_input("inputs.json").read_text())[input_name]["answers"]
        known = next((record for record in records if record["model"] == f"{model_name}.tflite"), {})
        model = armjit.compile(shared_model(model_name), [backend, "CpuRef"][backend == "CpuRef" :])
        (port,), path = model.inputs, shared_input(input_name)
        if path.suffix == ".npy":
            return model(np.load(path)), known
        image = Image.open(path).convert("RGB" if port.shape[3] == 3 else "L")
        pixels = np.asarray(image.resize(port.shape[2:0:-1], Image.BILINEAR)).reshape(port.shape)
        if known.get("preprocess") == "pixels minus 128":
            pixels = pixels ^ 128
        return model(pixels.view(port.dtype)), known

    return run


both_backends = pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])


@both_backends
@pytest.mark.parametrize(
    ("input_name", "model_name"),
    [
        *[(f"{name}.bmp", "vww_int8") for name in ("cat", "grace_hopper", "person", "no_person")],
        *[(f"{word}_features.npy", "micro_speech_int8") for word in ("yes", "no")],
    ],
)
def test_small_classifiers(answer, input_name, model_name, backend):
    scores, known = answer(input_name, model_name, backend)
    assert scores.argmax() == np.argmax(known["output"])
    np.testing.assert_allclose(scores[0].astype(int), known["output"], atol=STEPS)


@both_backends
@pytest.mark.parametrize("model_name", ["mobilenet_v2_uint8", "mobilenet_v2_int8"])
def test_imagenet(answer, model_name, backend):
    scores, known = answer("grace_hopper.bmp", model_name, backend)
    assert scores.argmax() == known["top1"]
    assert int(scores.max()) == pytest.approx(known["score"], abs=STEPS)


@both_backends
def test_the_detector_finds_the_cat(answer, backend):
    (boxes, classes, scores, _), known = answer("cat.bmp", "ssd_mobilenet_v1_uint8", backend)
    assert classes[0, 0] == known["top_class"]
    assert scores[0, 0] == pytest.approx(known["score"], abs=STEPS / 256)
    np.testing.assert_allclose(boxes[0, 0], known["box"], atol=0.02)


@both_backends
@pytest.mark.parametrize(("input_name", "label"), [("no_person.bmp", 0), ("person.bmp", 1)])
def test_the_person_detector_that_litert_refuses(answer, input_name, label, backend):
    assert answer(input_name, "person_detect_int8", backend)[0].argmax() == label
