"""`armjit run` on folders and sounds, and for detectors and segmenters."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import armjit
from armjit.readers.tflite.metadata import Metadata


@pytest.fixture
def answering(command):
    """Saves m.armjit, which takes an image of 100 by 100 and has these outputs, and p.png of 400 by 200."""

    def save(**outputs):
        network = armjit.Network()
        network.input("image", (1, 100, 100, 3))
        for name, value in outputs.items():
            network.output(network.constant(np.asarray(value, np.float32)), name)
        network.save("m.armjit")
        Image.new("RGB", (400, 200), "gray").save("p.png")

    return save


@pytest.fixture
def link(command, shared_model, shared_input):
    def make(model, image):
        os.symlink(shared_model(model), "m")
        os.symlink(shared_input(image), "p")

    return make


def yolo_candidates(with_objectness):
    """One object of class 1, found twice, among candidates that are spread over the image."""
    table = np.zeros((200, 4 + with_objectness + 2))
    table[:, :4] = np.random.default_rng(0).uniform(5, 95, (200, 4))
    table[:2, :4] = [[30, 50, 40, 60], [31, 50, 40, 60]]
    table[:2, 4:] = [[1] * with_objectness + [0.1, score] for score in (0.9, 0.8)]
    return table


CORNERS = [0.1, 0.2, 0.5, 0.8]
DETECTORS = {
    "columns": {"boxes": [[CORNERS] * 2], "scores": [[0.9, 0.2]], "labels": [[1, 0]]},
    "object_detection_api": {
        "detection_boxes": [[[0.2, 0.1, 0.8, 0.5]] * 2],
        "detection_classes": [[1, 0]],
        "detection_scores": [[0.9, 0.2]],
        "num_detections": [2],
    },
    "softmax_with_background": {
        "scores": [[[0.1, 0.9], [0.2, 0.8], [1, 0], [1, 0], [1, 0]]],
        "boxes": [[CORNERS] * 5],
    },
    "rows_of_six": {"y": [[[10, 20, 50, 80, 0.9, 1], [0, 0, 9, 9, 0.1, 0]]]},
    "yolo_v5": {"y": [yolo_candidates(True)]},
    "yolo_v8": {"y": [yolo_candidates(False).T]},
}


@pytest.mark.parametrize("form", DETECTORS)
def test_each_form_of_detector_gives_the_box_in_the_image_s_pixels(command, answering, form):
    answering(**DETECTORS[form])
    Path("l.txt").write_text("cat\ndog")
    (found,) = command("run m.armjit p.png --labels l.txt --draw out.png --json")["detections"]
    assert (found["label"], found["box"]) == ("dog", [40, 40, 200, 160])
    assert found["score"] == pytest.approx(0.9)
    drawn = Image.open("out.png")
    assert drawn.getpixel((40, 100)) != drawn.getpixel((100, 100)) == (128, 128, 128)


def test_the_threshold_and_the_form_of_boxes_can_be_chosen(command, answering):
    answering(**DETECTORS["columns"])
    found = command("run m.armjit p.png --threshold 0.1 --boxes yxyx --json")["detections"]
    assert [entry["box"] for entry in found] == [[80, 20, 320, 100]] * 2


def test_offsets_from_anchors_are_not_passed_off_as_boxes(command, answering):
    random = np.random.default_rng(0)
    answering(regressors=random.normal(size=(1, 50, 4)), scores=random.normal(size=(1, 50, 1)))
    assert "detections" not in command("run m.armjit p.png --json")
    assert "offsets from anchors" in command("run m.armjit p.png --draw out.png", 2)


def test_offsets_from_a_grid_are_not_passed_off_as_boxes(command, answering):
    table = yolo_candidates(True)
    table[:, :4] = np.random.default_rng(0).normal([0.5, 0.5, 1.2, 1.2], 0.55, (200, 4))  # as YOLOX gives
    answering(y=[table])
    assert "offsets from anchors" in command("run m.armjit p.png --draw out.png", 2)


@pytest.mark.parametrize(
    "scores", [[0.1, 0, 0, 0.9, 0, 0], [0, 0, 0.1, 0.9, 0, 0, 0], [-3.5, -2.5, 1.5, 7.5, 0.5, 0]]
)
def test_a_classifier_of_six_or_seven_classes_is_no_detector(command, answering, scores):
    answering(y=[scores])
    report = command("run m.armjit p.png --top 1 --json")
    assert "detections" not in report and report["outputs"][0]["top"][0]["class"] == 3


def test_each_output_gets_its_own_labels_from_the_metadata(command, answering, monkeypatch):
    answering(features=[[0, 1]], animal=[[0, 1]], age=[[0, 1]])
    files = {1: ("animals.txt", b"cat\ndog"), 2: ("ages.txt", b"young\nold")}
    monkeypatch.setattr("armjit.cli.jobs.reading.metadata_of", lambda source: Metadata([], files))
    outputs = command("run m.armjit p.png --json")["outputs"]
    assert {y["name"]: y["top"][0]["label"] for y in outputs if "top" in y} == {"animal": "dog", "age": "old"}


def test_a_real_detector_finds_the_cat_with_the_labels_in_its_file(command, link):
    link("ssd_mobilenet_v1_uint8", "cat")
    best = command("run m p --json")["detections"][0]
    assert best["label"] == "cat"
    fractions = np.divide(best["box"], Image.open("p").size * 2)
    np.testing.assert_allclose(fractions, [0.09, 0.13, 0.71, 0.98], atol=0.03)


def test_a_real_segmenter_takes_its_scaling_and_labels_from_its_file(command, link):
    link("deeplabv3_f32", "cat")
    report = command("run m p --mask mask.png --json")
    assert "(pixel - 127.5) / 127.5, from the model's metadata" in report["inputs"][0]["from"]
    assert {entry["label"] for entry in report["segments"][:2]} == {"background", "cat"}


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_a_mask_has_each_pixel_s_class_at_the_image_s_size(command, answering, axes):
    scores = np.zeros((1, 20, 20, 3))
    scores[:, :, :5, 2] = scores[:, :, 5:, 0] = 1
    answering(y=scores.transpose(axes))
    report = command("run m.armjit p.png --mask mask.png --draw out.jpg --json")
    assert report["segments"] == [{"class": 0, "share": 0.75}, {"class": 2, "share": 0.25}]
    assert np.asarray(Image.open("mask.png")).tolist() == [[2] * 100 + [0] * 300] * 200


def test_a_mask_of_one_channel_keeps_its_shades(command, answering):
    answering(y=np.full((1, 10, 10, 1), 0.6))
    command("run m.armjit p.png --mask mask.png")
    assert Image.open("mask.png").getextrema() == (153, 153)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--mask m.jpg", ".png"),
        ("--draw p.png", "would overwrite"),
        ("--mask a.png --draw a.png", "same file"),
    ],
)
def test_a_picture_goes_only_where_it_does_no_harm(command, answering, options, said):
    answering(y=np.zeros((1, 10, 10, 2)))
    assert said in command(f"run m.armjit p.png {options}", 2)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--mean 0.485,0.456,0.406 --std 0.5", (0.2 - np.array([0.485, 0.456, 0.406])) / 0.5),
        ("--mean 127.5 --std 127.5", [-0.6] * 3),
        ("--mean 0 --std 1", [51] * 3),
        ("--mean 104,117,123", [-53, -66, -72]),
    ],
)
def test_mean_and_deviation_are_taken_in_the_units_that_they_have(command, echo, options, expected):
    echo((1, 1, 1, 3))
    Image.new("RGB", (1, 1), (51, 51, 51)).save("p.png")
    values = command(f"run m.armjit p.png {options} --json")["outputs"][0]["values"]
    np.testing.assert_allclose(np.ravel(values), expected, rtol=1e-6)
    assert "mix units" in command("run m.armjit p.png --mean 0.5 --std 58", 2)


def test_each_file_of_a_folder_runs_though_one_is_damaged(command, echo):
    echo((1, 1, 1, 1), data_type=np.uint8)
    os.mkdir("photos")
    for name, shade in {"b.PNG": 2, "a.png": 1}.items():
        Image.new("L", (3, 3), shade).save(f"photos/{name}")
    for name in ("broken.png", "notes.txt", "._a.png"):
        Path("photos", name).write_text("no picture")
    report = command("run m.armjit photos -o y.npz --json", 1)
    assert [Path(record["file"]).name for record in report["files"]] == ["a.png", "b.PNG"]
    assert len(report["failures"]) == 1 and "broken.png" in report["failures"][0]
    assert {name: y.item() for name, y in np.load("y.npz").items()} == {"a/out/x": 1, "b/out/x": 2}


def tone(rate, seconds=1):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels"),
    [
        ("s.wav", "PCM_16", 16000, 1),
        ("s.wav", "PCM_24", 44100, 2),
        ("s.wav", "FLOAT", 8000, 1),
        ("s.flac", "PCM_16", 48000, 2),
    ],
)
def test_a_sound_becomes_one_channel_at_the_model_s_rate(command, echo, name, subtype, rate, channels):
    echo((1, None))
    soundfile.write(name, np.tile(tone(rate)[:, None], channels), rate, subtype)
    command(f"run m.armjit {name} -o y.npy")
    np.testing.assert_allclose(np.load("y.npy")[0, 200:-200], tone(16000)[200:-200], atol=1e-3)


def test_a_folder_s_sounds_run_in_every_format(command, echo):
    echo((1, None))
    os.mkdir("sounds")
    formats = {"a.aif": "AIFF", "b.aiff": "AIFF", "c.flac": "FLAC", "d.opus": "OGG", "e.wav": "WAV"}
    for name, kind in formats.items():
        soundfile.write(f"sounds/{name}", tone(16000), 16000, "OPUS" if kind == "OGG" else None, format=kind)
    report = command("run m.armjit sounds --quiet --json")
    assert [Path(record["file"]).name for record in report["files"]] == list(formats)


def test_a_long_sound_goes_through_in_windows(command, echo):
    echo((1, 4000))
    soundfile.write("s.wav", samples := tone(8000, 1.25), 8000, "FLOAT")
    assert "3 windows of 0.5 s" in command("run m.armjit s.wav --sample-rate 8000 -o y.npy")
    np.testing.assert_allclose(np.load("y.npy").ravel(), np.pad(samples, (0, 2000)), atol=1e-7)


def test_doubtful_results_come_with_a_caution(command, echo):
    soundfile.write("s.wav", tone(16000), 16000)
    echo((1, 8000))
    assert "Caution" not in command("run m.armjit s.wav")
    echo((1, 1960))
    assert "If the model takes a spectrogram" in command("run m.armjit s.wav")
    network = armjit.Network()
    network.output(network.addition(network.input("sound", (1, 8000)), network.input("state", (1, 1))))
    network.save("m.armjit")
    assert "the generated input(s) ['state']" in command("run m.armjit s.wav")
    assert "Caution" not in command("run m.armjit s.wav state=0")


def test_an_image_whose_size_does_not_suit_the_model_gets_advice(command):
    network = armjit.Network()
    image = network.input("image", (1, None, None, 3))
    network.output(network.addition(image, network.transpose(image, (0, 2, 1, 3))))
    network.save("m.armjit")
    Image.new("RGB", (6, 4)).save("p.png")
    assert "--shape resizes the image" in command("run m.armjit p.png", 2)
    assert "float32[1, 8, 8, 3]" in command("run m.armjit p.png --shape 1,8,8,3")


def test_a_model_of_spectrograms_refuses_a_sound(command, echo):
    echo((1, 49, 10, 1))
    soundfile.write("s.wav", tone(16000), 16000)
    assert "spectrogram" in command("run m.armjit s.wav", 2)


def test_a_real_classifier_names_a_sound(command, shared_model):
    os.symlink(shared_model("yamnet"), "m")
    soundfile.write("s.wav", np.zeros(44100), 44100)
    assert command("run m s.wav --json")["outputs"][0]["top"][0]["label"] == "Silence"
