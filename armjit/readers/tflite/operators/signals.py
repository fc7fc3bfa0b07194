"""The front and back ends of audio models and detectors."""

from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from armjit.errors import ModelFormatError
from armjit.graph import Tensor
from armjit.layers.detection import DetectionPostProcess
from armjit.layers.gathering import Gather
from armjit.layers.slicing import Pad, StridedSlice
from armjit.layers.spectral import Rfft, Rfft2d
from armjit.readers.tflite.file import DECODING_ERRORS
from armjit.readers.tflite.node import Node, converts, require


@converts("RFFT2D")
def rfft2d(node: Node) -> Tensor:
    lengths = node.integers(1, (2,))
    rows, length = (node.add(Gather(), lengths, np.array(i)) for i in range(2))
    if rows.value is None or rows.value != 1:
        return node.finish(Rfft2d(), node[0], length=length, rows=rows)
    x = node[0]
    if x.shape is None or x.shape[-2:-1] != (1,):
        # Only the first row counts, and zeros stand in if there is none.
        x = node.add(Pad(((0, 1),), axes=(-2,)), x)
        x = node.add(StridedSlice((0,), (1,), axes=(-2,)), x)
    return node.finish(Rfft(), x, length=length)


def _custom_options(node: Node, **defaults: Any) -> dict[str, Any]:
    """Numbers from the FlexBuffers map that custom operators keep their options in.

    Each takes the type of its default. A type in place of a default marks an option that must be there.
    """
    found = {}
    for key, default in defaults.items():
        kind = default if isinstance(default, type) else type(default)
        try:
            entry = flexbuffers.GetRoot(node.record.custom_options).AsMap[key]
            require(entry.IsNumeric or entry.IsBool, "no number")
            found[key] = kind(entry.Value)
        except KeyError:
            require(default is not kind, f"it lacks the option {key}")
            found[key] = default
        except (*DECODING_ERRORS, AssertionError) as error:
            raise ModelFormatError(f"its option {key} is damaged") from error
    return found


@converts("custom operator 'TFLite_Detection_PostProcess'")
def detection_post_process(node: Node) -> list[Tensor]:
    scales = _custom_options(node, y_scale=float, x_scale=float, h_scale=float, w_scale=float)
    options = _custom_options(
        node,
        max_detections=int,
        num_classes=int,
        max_classes_per_detection=int,
        detections_per_class=100,
        nms_score_threshold=float,
        nms_iou_threshold=float,
        use_regular_nms=False,
    )
    return node.add_layer(DetectionPostProcess(scales=tuple(scales.values()), **options), node.inputs())
