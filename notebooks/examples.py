"""What the notebooks work on: a trained ResNet-18 in an ONNX file, a photograph, and the classes' names.

None of this uses armjit. It stands for the model file and the data that you already have.
"""

import io
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from IPython import display
from matplotlib.cbook import get_sample_data
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from PIL import Image, ImageOps
from platformdirs import user_cache_path
from safetensors.numpy import load_file

Floats = NDArray[np.float32]

SIDE = 224
"""The height and width of the images that the model takes."""
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def photograph() -> Image.Image:
    """Grace Hopper, by the US Navy. It is in the public domain, and comes with Matplotlib."""
    return Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False))


def crops(photo: Image.Image, count: int) -> list[Image.Image]:
    """Random squares of the photograph, to stand in for a set of images."""
    random, squares = np.random.default_rng(0), []
    for side in random.integers(min(photo.size) // 2, min(photo.size), count):
        left, top = random.integers(photo.width - side), random.integers(photo.height - side)
        squares.append(photo.crop((left, top, left + side, top + side)))
    return squares


def thumbnail(photo: Image.Image) -> display.Image:
    """A small JPEG, for a notebook to show."""
    file = io.BytesIO()
    ImageOps.contain(photo, (240, 240)).save(file, "JPEG")
    return display.Image(file.getvalue())


def as_input(photo: Image.Image) -> Floats:
    """The central square, resized and normalized as in training, as [1, channel, height, width]."""
    pixels = np.asarray(ImageOps.fit(photo.convert("RGB"), (SIDE, SIDE)), np.float32) / 255
    normalized = (pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return np.ascontiguousarray(normalized.transpose(2, 0, 1)[np.newaxis])


def class_names() -> list[str]:
    """ImageNet's 1,000 classes, in the order of the model's outputs."""
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text("utf-8"))
    return [config["id2label"][str(number)].split(",")[0] for number in range(1000)]


def print_top_classes(logits: Floats, count: int = 3) -> None:
    """The likeliest classes of one image, with their probabilities."""
    names, odds = class_names(), np.exp(logits - logits.max()).ravel()
    for number in np.argsort(-odds)[:count]:
        print(f"{odds[number] / odds.sum():6.1%}  {names[number]}")


def resnet18_weights() -> dict[str, Floats]:
    """As the timm project trained and published them, under the Apache 2.0 licence."""
    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def resnet18_file() -> Path:
    """The ONNX file, from the input "image" to the output "logits". The first call writes it."""
    path = user_cache_path("armjit-examples", appauthor=False, ensure_exists=True) / "resnet18.onnx"
    if not path.exists():
        with TemporaryDirectory(dir=path.parent) as folder:  # an interrupted call leaves no half of a file
            draft = Path(folder, path.name)
            onnx.save(_resnet18(resnet18_weights()), draft)
            draft.replace(path)
    return path


def _resnet18(weights: dict[str, Floats]) -> onnx.ModelProto:
    """Each batch normalization is a node of its own, as exporters may leave it."""
    nodes: list[onnx.NodeProto] = []

    def node(operator: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def normalized_convolution(x: str, name: str, norm: str, stride: int = 1) -> str:
        padding = weights[f"{name}.weight"].shape[-1] // 2
        x = node("Conv", name, x, f"{name}.weight", strides=[stride] * 2, pads=[padding] * 4)
        statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return node("BatchNormalization", norm, x, *statistics)

    def residual_block(x: str, name: str, stride: int) -> str:
        y = node("Relu", f"{name}.relu1", normalized_convolution(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = normalized_convolution(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = normalized_convolution(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return node("Relu", f"{name}.relu2", node("Add", f"{name}.add", y, x))

    x = node("Relu", "relu", normalized_convolution("image", "conv1", "bn1", stride=2))
    x = node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    for stage, stride in {"layer1": 1, "layer2": 2, "layer3": 2, "layer4": 2}.items():
        x = residual_block(x, f"{stage}.0", stride)
        x = residual_block(x, f"{stage}.1", stride=1)
    x = node("Flatten", "flatten", node("GlobalAveragePool", "avgpool", x))
    nodes.append(helper.make_node("Gemm", [x, "fc.weight", "fc.bias"], ["logits"], "fc", transB=1))

    used = {name for each in nodes for name in each.input}
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(weights[name], name) for name in sorted(weights) if name in used],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
