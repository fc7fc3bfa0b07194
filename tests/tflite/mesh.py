"""A small model with the three operators of MediaPipe's attention mesh. LiteRT has none of them."""

import numpy as np
from flatbuffers import flexbuffers

from tests.tflite.writer import new_graph

CROP = {"output_height": 5, "output_width": 7}
OPTIONS = {
    "subset_idxs": [0, 2, 3],
    "left_rotation_idx": 0,
    "right_rotation_idx": 1,
    "target_rotation_radians": 0.25,
    "scale_x": 1.5,
    "scale_y": 1.25,
    **CROP,
}


def mesh_model(landmarks, image, points, **changed):
    """It gives the crop's matrix, the crop of `image`, and `points` of the crop as points of the image."""
    g = new_graph()
    landmarks, image, points = (g.fed(np.asarray(x, np.float32)) for x in (landmarks, image, points))
    encoded = list(flexbuffers.Dumps(OPTIONS | changed))
    matrix = g.operator("Landmarks2TransformMatrix", [landmarks], g.tensor([1, 4, 4]), customOptions=encoded)
    crop = g.tensor([1, *CROP.values(), g[image].shape[-1]])
    g.operator("TransformTensorBilinear", [image, matrix], crop, customOptions=list(flexbuffers.Dumps(CROP)))
    return g.output(matrix, crop, g.operator("TransformLandmarks", [points, matrix]))


def sample_mesh_model(**changed):
    return mesh_model(np.arange(12).reshape(1, 4, 3), np.ones((1, 9, 9, 2)), np.ones((1, 2, 3)), **changed)
