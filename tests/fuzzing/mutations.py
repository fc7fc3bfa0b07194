"""Seeded damage to model files: to their bytes, or to one of the values that they encode."""

import copy
import json
import math
import struct
import zlib

import numpy as np

INTEGERS = [
    0,
    1,
    -1,
    2,
    3,
    -2,
    7,
    9,
    127,
    128,
    255,
    256,
    1000,
    65536,
    2**31 - 1,
    -(2**31),
    2**32,
    2**62,
    -(2**63),
]
FLOATS = [0.0, -1.0, 0.5, 1e-45, 1e-30, 1e9, 3e38, math.inf, -math.inf, math.nan]


def mutate(random, suffix, data):
    """Mostly a change that leaves the encoding intact, as that gets past the parser to the checks."""
    if random.random() < 0.25:
        damaged = _damage_bytes(random, data)
        return _with_checksum(damaged) if suffix == "armjit" and random.random() < 0.9 else damaged
    return {"tflite": _mutate_tflite, "onnx": _mutate_onnx, "armjit": _mutate_armjit}[suffix](random, data)


def _times(random):
    return range(random.choice([1, 1, 1, 2, 3]))


def _damage_bytes(random, data):
    data = bytearray(data)
    for _ in _times(random):
        at, kind = (
            random.randrange(len(data) or 1),
            random.choice(["bit", "byte", "number", "number", "length"]),
        )
        if kind == "length" or not data:
            data[at:] = random.choice([b"", data[at + 1 :], b"\0" + data[at:], data[at // 2 :]])
        elif kind == "number":
            _plant_number(random, data)
        else:
            data[at] ^= 1 << random.randrange(8) if kind == "bit" else random.randrange(256)
    return bytes(data)


def _plant_number(random, data):
    """An edge value at an aligned place: in a small buffer, that is a shape, an axis or an index."""
    integer = random.choice(INTEGERS)
    packed = [
        struct.pack("<I", integer % 2**32),
        struct.pack("<q", integer),
        struct.pack("<f", random.choice(FLOATS)),
    ]
    number = random.choices(packed, [3, 2, 1])[0]
    if places := len(data) // len(number):
        at = random.randrange(places) * len(number)
        data[at : at + len(number)] = number


def _other(random, value, strings):
    """A value to put in the place of this one."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return random.choice(
            [value + 1, value - 1, value * 2, -value, random.randrange(24), *random.sample(INTEGERS, 4)]
        )
    if isinstance(value, float):
        return random.choice(FLOATS)
    if isinstance(value, str):
        return random.choice([*random.choices(strings, k=6), "", 'a"|{<b>}\n\0é'])
    if isinstance(value, bytes):
        data = bytearray(value)
        _plant_number(random, data)
        return random.choice([*[bytes(data)] * 5, value[:-1], value * 2, b""])
    items = list(value)
    if items:
        i, j = random.randrange(len(items)), random.randrange(len(items))
        swapped = list(items)
        swapped[i], swapped[j] = items[j], items[i]
        return random.choice(
            [items[:i] + items[i + 1 :], [*items, copy.deepcopy(items[i])], swapped, items * 3, []]
        )
    return [0]


def _places(node):
    """Each (container, key) in a tree of lists, dicts and plain objects."""
    stack = [node]
    while stack:
        node = stack.pop()
        node = vars(node) if hasattr(node, "__dict__") else node
        if isinstance(node, dict | list):
            for key in node if isinstance(node, dict) else range(len(node)):
                yield node, key
                stack.append(node[key])


def _mutate_tree(random, root, foreign):
    """Change one value. Now and then it becomes one of `foreign`, whatever its type."""
    places = [(node, key) for node, key in _places(root) if node[key] is not None]
    if not places:
        return
    strings = [node[key] for node, key in places if isinstance(node[key], str)] or [""]
    node, key = random.choice(places)
    plain = isinstance(node[key], int | float | str | bytes | list)
    node[key] = (
        _other(random, node[key], strings) if plain and random.random() < 0.9 else random.choice(foreign)
    )


def _mutate_tflite(random, data):
    import flatbuffers
    from ai_edge_litert.schema_py_generated import ModelT

    while True:
        model = ModelT.InitFromPackedBuf(data, 0)
        for node, key in _places(model):
            if isinstance(node[key], np.ndarray):
                node[key] = node[key].tobytes() if node[key].dtype == np.uint8 else node[key].tolist()
        for _ in _times(random):
            # The operators are a small part of the tree, and hold most of what a reader must check.
            operators = [graph.operators for graph in model.subgraphs or () if graph and graph.operators]
            _mutate_tree(random, operators if operators and random.random() < 0.3 else model, [None])
        builder = flatbuffers.Builder()
        try:
            builder.Finish(model.Pack(builder), b"TFL3")
        except (TypeError, AttributeError, OverflowError, struct.error):
            continue  # the schema cannot hold that value there
        return bytes(builder.Output())


def _fields(model):
    """Each (message, field) that is set, at any depth."""
    stack = [model]
    while stack:
        message = stack.pop()
        for field, value in message.ListFields():
            yield message, field
            if field.message_type:
                stack += value if field.is_repeated else [value]


def _mutate_onnx(random, data):
    import onnx

    model = onnx.load_from_string(data)
    for _ in _times(random):
        fields = list(_fields(model))
        if not fields:
            break
        strings = [getattr(m, f.name) for m, f in fields if f.name in ("name", "op_type")] or [""]
        message, field = random.choice(fields)
        value = getattr(message, field.name)
        try:
            if random.random() < 0.1 or (field.message_type and not field.is_repeated):
                message.ClearField(field.name)
            elif not field.is_repeated:
                setattr(message, field.name, _other(random, value, strings))
            elif field.message_type or random.random() < 0.3:
                items = copy.deepcopy(_other(random, list(value), strings))
                del value[:]
                value.extend(items)
            else:
                at = random.randrange(len(value))
                value[at] = _other(random, value[at], strings)
        except ValueError:
            message.ClearField(field.name)  # the field cannot hold that value
    return model.SerializeToString()


# docs/file-format.md: magic, version, checksum, the description's size, the file's size.
_HEADER = struct.Struct("<8sIIQQ")


def _mutate_armjit(random, data):
    magic, version, _, text_size, _ = _HEADER.unpack_from(data)
    end = _HEADER.size + text_size
    description, arrays = json.loads(data[_HEADER.size : end]), bytearray(data[end + -end % 64 :])
    for _ in _times(random):
        if random.random() < 0.1:
            _plant_number(random, arrays)
        else:
            _mutate_tree(random, description, [None, 0, 1.5, "Add", [], {}, [[1]], True])
    text = json.dumps(description).encode()
    body = text + bytes(-(_HEADER.size + len(text)) % 64) + arrays
    return _with_checksum(_HEADER.pack(magic, version, 0, len(text), _HEADER.size + len(body)) + body)


def _with_checksum(data):
    return data[:12] + struct.pack("<I", zlib.crc32(data[16:])) + data[16:]
