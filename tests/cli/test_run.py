"""`armjit run`, and the files that it reads and writes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from armjit import Quantization


def values(report):
    return np.array(report["outputs"][0]["values"])


def test_a_photograph_gets_its_class(command, shared_model, shared_input):
    for name, path in {
        "m": shared_model("mobilenet_v2_int8"),
        "p": shared_input("grace_hopper"),
        "l": shared_input("imagenet_labels"),
    }.items():
        os.symlink(path, name)
    best = command("run m p --labels l --json")["outputs"][0]["top"][0]
    assert (best["class"], best["label"]) == (653, "military uniform")


def test_inputs_go_by_order_by_name_or_in_one_file(command, echo):
    echo((2,), (2,))
    np.save("a.npy", np.float32([1, 2]))
    np.save("b=c.npy", np.array([3, 4], ">f8"))
    np.savez("named.npz", z=[3, 4], x=[1, 2])
    np.savez("ordered.npz", [1, 2], [3, 4])
    for given in ("a.npy b=c.npy", "b=c.npy x=a.npy", "-i z=b=c.npy a.npy", "named.npz", "ordered.npz"):
        command(f"run m.armjit {given} -o y.npz")
        assert {name: y.tolist() for name, y in np.load("y.npz").items()} == {
            "out/x": [1, 2],
            "out/z": [3, 4],
        }


def test_quantizing_and_dequantizing_happen_on_request(command, echo):
    echo((1, 2), data_type=np.int8, quantization=Quantization(0.5, 3))
    np.save("x.npy", [1.0, -2.0])
    assert "--quantize" in command("run m.armjit x.npy", 2)
    assert values(command("run m.armjit x.npy -q --json")).tolist() == [[5, -1]]
    assert values(command("run m.armjit x.npy -q -d --json")).tolist() == [[1, -2]]


def test_shapes_are_guessed_or_chosen(command, echo):
    echo((None, None), (None, None), data_type=np.int64)
    assert "shape guessed" in command("run m.armjit")
    report = command("run m.armjit x=7 --shape 2,3 --shape z=1x2 --json")
    assert [output["values"] for output in report["outputs"]] == [[[7] * 3] * 2, [[1, 1]]]


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [
        ("RGB", (255, 51, 0), [1, 0.2, 0]),
        ("RGBA", (255, 51, 0, 255), [1, 0.2, 0]),
        ("L", 51, [0.2] * 3),
        ("I;16", 51 * 257, [0.2] * 3),
    ],
)
def test_an_image_is_converted_and_the_output_says_so(command, echo, mode, colour, expected):
    echo((1, 3, 6, 8))
    Image.new(mode, (20, 10), colour).save("p.png")
    text = command("run m.armjit p.png -o y.npy")
    assert "resized from 20x10 to 8x6" in text
    assert (f"converted from {mode} to RGB" in text) == (mode != "RGB")
    assert np.allclose(np.load("y.npy")[0, :, 2, 5], expected)


def test_an_image_is_turned_and_scaled(command, echo):
    echo((None, None, None, 3), data_type=np.int8, quantization=Quantization(0.5))
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was held sideways
    Image.new("RGB", (7, 5), (10, 20, 30)).save("p.png", exif=exif)
    plain = values(command("run m.armjit p.png --json"))
    assert plain.shape == (1, 7, 5, 3)
    assert plain[0, 0, 0].tolist() == [-118, -108, -98]
    assert values(command("run m.armjit p.png --bgr --mean 10 --std 2,1,1 --json"))[0, 0, 0].tolist() == [
        20,
        20,
        0,
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_labels_are_the_same_however_they_are_saved(command, echo, encoding, newline):
    echo((1, 3), data_type=np.uint8)
    np.save("x.npy", np.uint8([[9, 0, 200]]))
    Path("l.txt").write_text("crème\nthé\ncafé\n\n", encoding, newline=newline)
    top = command("run m.armjit x.npy --labels l.txt --json")["outputs"][0]["top"]
    assert [entry["label"] for entry in top] == ["café", "crème", "thé"]


def test_checks_set_the_status(command, small):
    command("run s.armjit -o y.npy")
    command("run s.armjit --compare y.npy -n 3 --time-limit 1e6")
    assert "differs" in command("run s.armjit --compare y.npy --seed 1", 1)
    assert "--time-limit" in command("run s.armjit --time-limit 0", 1)


def test_inner_tensors_are_fetched(command, small):
    assert np.allclose(values(command('run s.armjit 1 --tensor a"|{<b>} --json')), [[1.8, 2.2, 2.6]])


def test_json_spells_out_what_it_has_no_number_for(command, echo):
    echo((2,))
    np.save("x.npy", np.float32([np.nan, -np.inf]))
    assert values(command("run m.armjit x.npy --json")).tolist() == ["NaN", "-Infinity"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("none.npy", "does not exist"),
        ("empty", "is empty"),
        ("cut.npy", "cannot be read as arrays"),
        ("objects.npy", "cannot be read as arrays"),
        ("two.txt", "nor an image"),
        ("p.png", "takes no image"),
        ("wide.npy", "has shape [9]"),
        ("300", "do not fit"),
        ("w=x.npy", "no input 'w'"),
        ("x.npy x.npy", "one too many"),
        ("x=1 x=2", "given twice"),
        ("--shape 5", "does not fit"),
        ("--shape a", "expected a shape"),
        ("--labels two.txt", "has 2 lines"),
        ("--tensor w", "no tensor 'w'"),
        ("--backends Nothing", "Nothing"),
        ("-o y.csv", ".npy"),
        ("-o none/y.npy", "folder does not exist"),
        ("x.npy -o ./x.npy", "would overwrite"),
    ],
)
def test_a_mistake_gets_a_message(command, echo, arguments, said):
    echo((1, 3), data_type=np.int8)
    np.save("x.npy", np.int8([[1, 2, 3]]))
    np.save("wide.npy", np.zeros(9))
    np.save("objects.npy", np.array([{}]))
    Image.new("L", (3, 3)).save("p.png")
    texts = {
        "empty": b"",
        "cut.npy": Path("x.npy").read_bytes()[:-1],
        "two.txt": b"a\nb",
    }
    for name, data in texts.items():
        Path(name).write_bytes(data)
    assert said in command(f"run m.armjit {arguments}", 2)


@pytest.mark.parametrize(("error", "status"), [(OSError(28, "No space left"), 2), (KeyboardInterrupt(), 130)])
def test_a_failed_write_leaves_the_old_file(command, echo, monkeypatch, error, status):
    def fail(file, array):
        file.write(b"half")
        raise error

    echo((2,))
    Path("y.npy").write_text("old")
    monkeypatch.setattr(np, "save", fail)
    command("run m.armjit -o y.npy", status)
    assert Path("y.npy").read_text() == "old"
    assert sorted(os.listdir()) == ["m.armjit", "y.npy"]


def test_a_closed_pipe_is_quiet_and_loses_no_file(echo):
    echo((2,))
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "armjit", "run", "m.armjit", "-o", "y.npy"],
        stdout=writer,
        stderr=subprocess.PIPE,
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
    assert np.load("y.npy").shape == (2,)
