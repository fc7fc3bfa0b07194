"""Label files, in the forms that people keep them in."""

import json
from pathlib import Path

import numpy as np
import pytest

NAMES = ["tench", "great white shark", "café au lait", "hen"]
FORMS = {
    "plain.txt": "\n".join(NAMES),
    "padded.txt": "".join(f"  {name} \t\n" for name in NAMES) + "\n\n",
    "numbered.txt": "".join(f"{i}  {name}\n" for i, name in enumerate(NAMES)),
    "colons.txt": "".join(f"{i}:{name}\n" for i, name in enumerate(NAMES)),
    "from_one.txt": "".join(f"{i}. {name}\n" for i, name in enumerate(NAMES, 1)),
    "shuffled.txt": "".join(f"{i} {NAMES[i]}\n" for i in (2, 0, 3, 1)),
    "behind.txt": "".join(f"{NAMES[i]} {i}\n" for i in (2, 0, 3, 1)),
    "background.txt": "\n".join(["background", *NAMES]),
    "commented.txt": "\n".join(["# The classes", *NAMES]),
    "printed.txt": repr(dict(enumerate(NAMES))),
    "one_line.txt": ", ".join(NAMES),
    "list.json": json.dumps(NAMES),
    "by_index.json": json.dumps(dict(enumerate(NAMES)), indent=2, ensure_ascii=False),
    "by_name.json": json.dumps({name: i for i, name in sorted(enumerate(NAMES), key=lambda x: x[1])}),
    "keras.json": json.dumps({i: [f"n0{i}", name] for i, name in enumerate(NAMES)}),
    "config.json": json.dumps({"layers": [1, 2], "id2label": dict(enumerate(NAMES))}),
    "coco.json": json.dumps({"categories": [{"id": i, "name": name} for i, name in enumerate(NAMES, 1)]}),
    "audio_set.csv": "index,mid,display_name\n"
    + "".join(f'{i},/m/{i}x,"{x}"\n' for i, x in enumerate(NAMES)),
    "excel.csv": "Id;Name;Count\n" + "".join(f"{i};{name};{9 - i}\n" for i, name in enumerate(NAMES)),
    "sorted.csv": "name,target\n" + "".join(f"{name},{NAMES.index(name)}\n" for name in sorted(NAMES)),
    "headless.tsv": "".join(f"{name}\t{i}\n" for i, name in enumerate(NAMES)),
    "column.csv": "\n".join(["label", *NAMES]),
}


@pytest.fixture
def labels_from(command, echo):
    echo((1, 4))
    np.save("x.npy", np.float32([4, 3, 2, 1]))

    def read(name, data):
        Path(name).write_bytes(data)
        report = command(f"run m.armjit x.npy --labels {name} --json")
        return [entry["label"] for entry in report["outputs"][0]["top"]]

    return read


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_each_form_gives_the_same_names(labels_from, name, encoding, newline):
    assert labels_from(name, FORMS[name].replace("\n", newline).encode(encoding)) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["1 star", "2 stars", "3 stars", "4 stars"],
        ["0", "1", "2", "3"],
        ["class 0", "class 1", "class 2", "class 3"],
        ["Boeing 747", "Fiat 500", "Saab 9", "Mazda 3"],
        ["[PAD]", "[UNK]", "a", "b"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "cock", "hen"],
        ["猫", "犬", "鳥", "魚"],
        ["a", "", "c", "d"],
    ],
)
def test_names_that_look_like_a_format_stay_as_they_are(labels_from, names):
    assert labels_from("labels.txt", "\n".join(names).encode()) == names


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("short.txt", "a\nb\nc", "3 lines"),
        ("long.txt", "a\nb\nc\nd\ne", "5 lines"),
        ("far.txt", "0 a\n1 b\n9 d", "the indices 0 to 9"),
        ("cut.json", '["a", "b"', "no valid JSON"),
        ("other.json", '{"size": [224, 224]}', "no labels in a known form"),
        ("map.pbtxt", "item {\n  id: 1\n  name: 'cat'\n}", "text, CSV or JSON"),
        ("data.yaml", "path: pets\nnames:\n  0: cat\n  1: dog", "text, CSV or JSON"),
        ("blank.txt", " \n\n", "has no labels"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(command, echo, name, text, said):
    echo((1, 4))
    Path(name).write_text(text)
    message = command(f"run m.armjit --labels {name}", 2)
    assert name in message and said in message


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["Tür maçã thé à", "été à café thé", "pão à año niño", "Käse maçã à Bär"])
def test_a_few_short_names_with_accents_are_decoded_rightly(labels_from, text, encoding):
    for end in ("", "\n"):
        assert labels_from("labels.txt", (text.replace(" ", "\n") + end).encode(encoding)) == text.split()


def test_another_legacy_encoding_is_refused(command, echo):
    echo((1, 3))
    Path("l.txt").write_bytes("ねこ\nいぬ\nとり".encode("shift_jis"))
    assert "save it as UTF-8" in command("run m.armjit --labels l.txt", 2)


@pytest.mark.parametrize("names", [["n/a", "dog", "cat", "n/a"], ["unknown", "unknown", "cat", "unknown"]])
def test_placeholders_may_repeat_after_their_indices(labels_from, names):
    assert labels_from("l.txt", "".join(f"{i} {name}\n" for i, name in enumerate(names)).encode()) == names
