"""MediaPipe's operators, against what they mean geometrically. A recipe holds the pooling against XNNPACK."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import armjit
from tests.tflite.mesh import CROP, OPTIONS, mesh_model, sample_mesh_model
from tests.tflite.writer import new_graph

BACKENDS = pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])


def pool_options(size, strides, same):
    return list(struct.pack("<10i", 1 if same else 2, *strides[::-1], *size[::-1], 0, 0, 0, 0, 0))


@BACKENDS
@pytest.mark.parametrize(("size", "strides", "same"), [((3, 2), (2, 1), True), ((2, 3), (2, 3), False)])
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32))
def test_pooling_finds_the_first_largest_value_of_each_window(backend, size, strides, same, seed):
    rng, g = np.random.default_rng(seed), new_graph()
    x = rng.integers(0, 4, (2, *rng.integers(3, 9, 2), rng.integers(1, 20))).astype(np.float32)
    outputs = [g.tensor(), g.tensor()]
    g.operator("MaxPoolingWithArgmax2D", [g.fed(x)], outputs, customOptions=pool_options(size, strides, same))
    model = g.output(*outputs)
    values, indices = armjit.compile(model.bytes(), [backend], threads=2).run(model.feed).values()

    missing = [
        max(-(-n // s) * s - s + k - n, 0) * same for n, k, s in zip(x.shape[1:3], size, strides, strict=True)
    ]
    padded = np.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in missing), (0, 0)], constant_values=-1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, size, (1, 2))[:, :: strides[0], :: strides[1]]
    windows = windows.reshape(*windows.shape[:4], -1)
    np.testing.assert_array_equal(values, windows.max(-1))
    np.testing.assert_array_equal(indices.astype(int), windows.argmax(-1))


@BACKENDS
@settings(max_examples=6)
@given(seed=st.integers(0, 2**32))
def test_a_crop_is_the_turned_box_around_its_landmarks(backend, seed):
    rng, (height, width) = np.random.default_rng(seed), CROP.values()
    landmarks, points = rng.uniform(2, 18, (1, 4, 3)), rng.uniform(0, 5, (1, 6, 3))
    # Bilinear sampling is exact on these ramps, so a crop's pixels tell where they were taken.
    ramps = np.stack(np.meshgrid(np.arange(22), np.arange(20)), -1)[None] + 0.5
    model = mesh_model(landmarks, ramps, points)
    (matrix,), (crop,), (moved,) = armjit.compile(model.bytes(), [backend]).run(model.feed).values()
    linear, shift = matrix[:2, :2].astype(float), matrix[:2, 3]

    in_crop = np.linalg.solve(linear, (landmarks[0, :, :2] - shift).T).T
    boxed, extents = in_crop[OPTIONS["subset_idxs"]], np.array([width, height])
    np.testing.assert_allclose(
        np.ptp(boxed, 0), extents / [OPTIONS["scale_x"], OPTIONS["scale_y"]], rtol=1e-3
    )
    np.testing.assert_allclose(boxed.min(0) + boxed.max(0), extents, rtol=1e-3)
    across, down = (in_crop[1] - in_crop[0]) * np.linalg.norm(linear, axis=0)
    assert np.arctan2(down, across) == pytest.approx(OPTIONS["target_rotation_radians"], abs=1e-3)

    np.testing.assert_allclose(moved[:, :2], points[0, :, :2] @ linear.T + shift, atol=1e-4)
    np.testing.assert_allclose(moved[:, 2], points[0, :, 2], rtol=1e-6)
    taken = ramps[0, :height, :width] @ linear.T + shift
    inside = ((taken >= 0.5) & (taken <= ramps[0, -1, -1])).all(-1, keepdims=True)
    np.testing.assert_allclose(crop, taken * inside, atol=1e-4)


def test_a_saved_network_needs_no_operators_given(tmp_path):
    model = sample_mesh_model()
    armjit.read(model.bytes()).save(tmp_path / "mesh.armjit")
    first, second = (
        armjit.compile(x, ["CpuRef"]).run(model.feed) for x in (model.bytes(), tmp_path / "mesh.armjit")
    )
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"subset_idxs": [0, 4]}, "among 4 landmarks"),
        ({"left_rotation_idx": -1}, "among 4 landmarks"),
        ({"subset_idxs": "all"}, "list of integers"),
        ({"output_width": 0}, "must be positive"),
        ({"scale_x": 0.0}, "scales must be positive"),
    ],
)
def test_bad_options_are_refused(changed, message):
    with pytest.raises(armjit.ArmjitError, match=message):
        armjit.read(sample_mesh_model(**changed).bytes())
