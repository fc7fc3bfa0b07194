"""The front and back ends of audio models and detectors."""

import numpy as np

from armjit.graph import Tensor
from armjit.layers.detection import DetectionPostProcess
from armjit.layers.gathering import Gather
from armjit.layers.slicing import Pad, StridedSlice
from armjit.layers.spectral import Rfft, Rfft2d
from armjit.readers.tflite.custom_options import custom_options
from armjit.readers.tflite.node import Node, converts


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


@converts("custom operator 'TFLite_Detection_PostProcess'")
def detection_post_process(node: Node) -> list[Tensor]:
    scales = custom_options(
        node.record.custom_options, y_scale=float, x_scale=float, h_scale=float, w_scale=float
    )
    options = custom_options(
        node.record.custom_options,
        max_detections=int,
        num_classes=int,
        max_classes_per_detection=int,
        detections_per_class=100,
        nms_score_threshold=float,
        nms_iou_threshold=float,
        use_regular_nms=False,
    )
    return node.add_layer(DetectionPostProcess(scales=tuple(scales.values()), **options), node.inputs())
