"""A classifier's best classes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from armjit.cli.labels import Labels
from armjit.display.text import Table
from armjit.errors import InvalidArgumentError
from armjit.tensors import Array

USUAL_TOP = 5
Entry = dict[str, Any]


def as_scores(array: Array) -> Array | None:
    """A row of scores for each item of the batch, if the output has that form."""
    long_axes = [extent for extent in array.shape[1:] if extent != 1]
    if not array.size or len(long_axes) > 1 or array.dtype.kind not in "iuf":
        return None
    return array.reshape(-1, math.prod(long_axes) if array.ndim > 1 else array.size)


def top_classes(
    results: Mapping[str, Array], labels: Mapping[str, Labels], count: int | None, is_demanded: bool
) -> dict[str, list[Entry]]:
    """For the outputs that their label files fit, or without files for all that have scores."""
    tables = {name: scores for name, y in results.items() if (scores := as_scores(y)) is not None}
    if not tables and is_demanded:
        shapes = {name: list(array.shape) for name, array in results.items()}
        raise InvalidArgumentError(
            f"top classes need an output of shape [batch, classes], not {shapes}. "
            "A detector's boxes and a segmenter's mask need an image as the input"
        )
    names = {
        name: found
        for name, scores in tables.items()
        if name in labels and (found := labels[name].fitted(scores.shape[1]))
    }
    if labels and not names and is_demanded:
        raise labels[next(iter(tables))].misfit({name: scores.shape[1] for name, scores in tables.items()})
    return {
        name: [
            {
                "item": item,
                "class": int(i),
                "score": row[i],
                **({"label": names[name].get(i, "")} if names else {}),
            }
            for item, row in enumerate(scores)
            for i in np.argsort(-row.astype(np.float64), kind="stable")[: count or USUAL_TOP]
        ]
        for name, scores in tables.items()
        if name in names or (is_demanded and not labels)
    }


def classes_table(top: Sequence[Entry]) -> Table:
    shown = [">item"] * bool(top[-1]["item"]) + [">class", ">score"] + ["label"] * ("label" in top[0])
    rows = [{**entry, "score": f"{entry['score']:.6g}"} for entry in top]
    return Table(shown, [[row[key.lstrip(">")] for key in shown] for row in rows])
