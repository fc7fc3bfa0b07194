"""The names of a model's classes, from a file in one of the forms that people keep them in."""

import ast
import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from armjit.cli.files import read_bytes
from armjit.errors import InvalidArgumentError

Names: TypeAlias = Sequence[str] | Mapping[int, str]
"""In the order of the classes, or by the index that the file gives."""

_LARGEST_FILE = 64 << 20
_LARGEST_LITERAL = 1 << 20
"""Python's parser takes a hundred times a text's size in memory."""
_INDEX = re.compile("[0-9]{1,9}")
_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:=,;|]\s*|[.)]?\s+(?:-\s+)?)(\S.*)")
_BACKGROUND = re.compile(r"[_<\[]*(\?+|background|bg|n/?a|none|unlabell?ed|dummy)[_>\]]*", re.IGNORECASE)
_PLACEHOLDERS = ("unknown", "unused", "other", "-")
_NAME_KEYS = ("displayname", "name", "classname", "labelname", "label", "class", "category", "description")
_INDEX_KEYS = ("index", "idx", "classindex", "classid", "labelid", "id")
_LIST_KEYS = ("id2label", "names", "labels", "classes", "classnames", "categories", "label2id")
"""Under which a larger JSON file, such as a model's config.json, has its classes."""


class Labels:
    """A text can often be read in several ways. The number of the model's classes decides between them."""

    def __init__(self, data: bytes, origin: str) -> None:
        self.origin, text = origin, _decoded(data, origin)
        structured = _from_json(text, origin)
        self._readings = [structured] if structured else [names for names in _from_text(text) if names]
        if not self._readings:
            raise InvalidArgumentError(f"{origin} has no labels")

    @classmethod
    def read(cls, path: str) -> "Labels":
        # Taken as text, their lines would pass for names with a detector that does not tell its classes.
        if path.lower().endswith((".yaml", ".yml", ".pbtxt", ".xml", ".jsonl")):
            raise InvalidArgumentError(
                f"{path} is in a format that --labels does not read; save the names as text, CSV or JSON"
            )
        return cls(read_bytes(path, _LARGEST_FILE), path)

    def fitted(self, classes: int | None) -> dict[int, str] | None:
        """By class, if the file suits a model with so many. Some detectors do not tell how many they have."""
        return next(filter(None, (_fitted(names, classes) for names in self._readings)), None)

    def misfit(self, classes: object) -> InvalidArgumentError:
        names = self._readings[0]
        found = (
            f"the indices {min(names)} to {max(names)}"
            if isinstance(names, Mapping)
            else f"{len(names)} lines"
        )
        return InvalidArgumentError(
            f"{self.origin} has {found}, but the outputs' classes number {classes}; "
            "it needs a name for each class, with one for the background if the model has that"
        )


def is_background(name: str) -> bool:
    return bool(_BACKGROUND.fullmatch(name))


def _fitted(names: Names, classes: int | None) -> dict[int, str] | None:
    by_index = dict(names if isinstance(names, Mapping) else enumerate(names))
    last = max(by_index)
    if classes is None or last == classes - 1:
        return by_index
    if last == classes and is_background(by_index.get(0, "background")):  # the file counts from 1
        return {index - 1: name for index, name in by_index.items() if index}
    has_gaps = len(by_index) <= last - min(by_index)
    return by_index if has_gaps and classes / 2 <= last < classes else None


def _decoded(data: bytes, origin: str) -> str:
    """Valid Unicode is never left to a guess: a few short names are too little to guess from."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        from charset_normalizer import from_bytes

        if (match := from_bytes(data, cp_isolation=["cp1252"], threshold=1).best()) is None:
            raise InvalidArgumentError(f"{origin} is no text in a known encoding; save it as UTF-8") from None
        text = str(match)
    return unicodedata.normalize("NFC", text)


def _from_text(text: str) -> Iterator[Names | None]:
    """The likeliest reading first."""
    lines = [line.strip() for line in re.split("\r\n|\r|\n", text.rstrip())]
    filled = [line for line in lines if line.strip(",;") and not line.startswith("# ")]
    yield from (_from_table("\n".join(filled), delimiter) for delimiter in ",;\t|")
    has_title = bool(filled) and not _NUMBERED.fullmatch(filled[0])
    yield _numbered(filled[1:] if has_title else filled)
    yield _numbered_behind(filled)
    if len(filled) > 1 and _key(filled[0]) in (*_NAME_KEYS, *_LIST_KEYS):  # the header of a single column
        yield list(map(_unquoted, filled[1:]))
    yield list(map(_unquoted, lines)) if filled else None
    yield list(map(_unquoted, filled))
    if len(filled) == 1:
        yield [_unquoted(name.strip()) for name in re.split("[,;\t]", filled[0])]


def _numbered(lines: Sequence[str]) -> dict[int, str] | None:
    names = {int(match[1]): _unquoted(match[2]) for line in lines if (match := _NUMBERED.fullmatch(line))}
    # In "1 star", "2 stars", "3 stars", the numbers are part of the names. Only placeholders may repeat.
    real = [name for name in names.values() if not is_background(name) and name.lower() not in _PLACEHOLDERS]
    return names if len(names) == len(lines) and len(set(real)) >= 0.75 * len(real) else None


def _numbered_behind(lines: Sequence[str]) -> dict[int, str] | None:
    """Lines like "cat 0". The numbers must count the lines, which those of "Boeing 747" do not."""
    names = _numbered([" ".join(reversed(line.rsplit(maxsplit=1))) for line in lines if line[-1].isdigit()])
    if not names or len(names) != len(lines) or min(names) > 1 or max(names) - min(names) != len(names) - 1:
        return None
    return {index: name.rstrip(":= ") for index, name in names.items()}


def _from_table(text: str, delimiter: str) -> Names | None:
    """If it has a column of indices, or a header that tells the column of the names."""
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return None
    rows = [[cell.strip() for cell in row] for row in rows]
    start = next((i for i, row in enumerate(rows[:5]) if sum(map(bool, row)) > 1), None)  # after any title
    if start is None:
        return None
    first, *rest = rows[start:]
    has_header = not any(map(_INDEX.fullmatch, first))
    header, body = (list(map(_key, first)), rest) if has_header else ([], [first, *rest])
    columns = [[row[i] if i < len(row) else "" for row in body] for i in range(len(first))]
    numbers = [i for i, column in enumerate(columns) if body and all(map(_INDEX.fullmatch, column))]
    indices = [i for i in numbers if len(set(columns[i])) == len(body)]
    named = [header.index(key) for key in _NAME_KEYS if key in header and header.index(key) not in indices]
    if not named and not indices:
        return None
    # Where nothing tells which column has the name, all of a row's text is shown.
    names = columns[named[0]] if named else [_text_of(row, numbers) for row in body]
    places = [header.index(key) for key in _INDEX_KEYS if key in header and header.index(key) in indices]
    if not places and named:  # any other column of numbers may be a count or a colour
        places = [i for i in indices if i == 0 or header[i] in _NAME_KEYS or _counts_from_zero(columns[i])]
    places = places if named else [*places, *indices]
    return dict(zip(map(int, columns[places[0]]), names, strict=True)) if places else names


def _counts_from_zero(column: Sequence[str]) -> bool:
    return sorted(map(int, column)) == list(range(len(column)))


def _text_of(row: Sequence[str], numbers: Sequence[int]) -> str:
    cells = [cell for i, cell in enumerate(row) if cell and i not in numbers]
    return ", ".join(cells) or row[-1]


def _from_json(text: str, origin: str) -> Names | None:
    """It takes a list or a dict as Python prints it, too."""
    is_json_file = origin.lower().endswith(".json")
    if not is_json_file and not text.lstrip().startswith(("[", "{")):
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            value = ast.literal_eval(text[:_LARGEST_LITERAL].strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if is_json_file:
                raise InvalidArgumentError(f"{origin} is no valid JSON: {error}") from None
            return None  # a text whose first name is like [PAD]
    if isinstance(value, dict):
        keyed = {_key(str(key)): item for key, item in value.items() if isinstance(item, dict | list)}
        value = next((keyed[key] for key in _LIST_KEYS if key in keyed), value)
    if names := _from_value(value):
        return names
    raise InvalidArgumentError(
        f'{origin} has no labels in a known form; give ["cat", "dog"] or {{"0": "cat", "1": "dog"}}'
    )


def _from_value(value: Any) -> Names | None:
    pairs: list[tuple[Any, Any]] = []
    if isinstance(value, list):
        indices = [_field(item, _INDEX_KEYS) for item in value]
        has_indices = all(_INDEX.fullmatch(str(index)) for index in indices)
        pairs = list(zip(indices if has_indices else range(len(value)), value, strict=True))
    elif isinstance(value, dict):
        is_by_index = all(_INDEX.fullmatch(str(key)) for key in value)
        pairs = [(key, item) if is_by_index else (item, key) for key, item in value.items()]
    names = {
        int(i): name for i, item in pairs if _INDEX.fullmatch(str(i)) and (name := _name(item)) is not None
    }
    return names if len(names) == len(pairs) else None


def _name(item: Any) -> str | None:
    """Keras has a pair for each class, with the name after a code."""
    item = (
        _field(item, _NAME_KEYS)
        if isinstance(item, dict)
        else item[-1]
        if item and isinstance(item, list)
        else item
    )
    return unicodedata.normalize("NFC", str(item)) if isinstance(item, str | int) else None


def _field(item: Any, keys: Sequence[str]) -> Any:
    fields = {_key(str(key)): value for key, value in item.items()} if isinstance(item, dict) else {}
    return next((fields[key] for key in keys if key in fields), None)


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def _unquoted(name: str) -> str:
    match = re.fullmatch(r"""(["'])(.+)\1[,;]?""", name)
    return match[2].replace(match[1] * 2, match[1]) if match else name
