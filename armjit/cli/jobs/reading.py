"""From a run's outputs to what the user is told of them."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from armjit.cli.images import Picture
from armjit.cli.jobs import boxes, classes, masks
from armjit.cli.labels import Labels
from armjit.cli.metadata import metadata_of
from armjit.display.text import Table
from armjit.errors import InvalidArgumentError
from armjit.runtime.model import Model, source_of
from armjit.tensors import Array


@dataclass(frozen=True)
class Findings:
    top: dict[str, list[classes.Entry]] = field(default_factory=dict)
    """By output."""
    data: dict[str, Any] = field(default_factory=dict)
    """For the JSON."""
    paragraphs: tuple[str | Table, ...] = ()


class Reader:
    def __init__(self, model: Model, arguments: Namespace, labels: Labels | None) -> None:
        self._model, self._arguments, self._has_own_labels = model, arguments, labels is not None
        metadata = None if labels else metadata_of(source_of(model))
        files = metadata.label_files if metadata else {}
        packed = {number: Labels(data, name) for number, (name, data) in files.items() if data.strip()}
        self._labels = [labels] if labels else list(packed.values())
        self._packed = {port.name: packed[i] for i, port in enumerate(model.outputs) if i in packed}

    def read(
        self, results: Mapping[str, Array], picture: Picture | None, draw: str | None, mask: str | None
    ) -> Findings:
        """`draw` and `mask` are the files to write."""
        arguments = self._arguments
        if picture is None and (draw or mask):
            raise InvalidArgumentError("--draw and --mask need an image as the model's input")
        wants_classes = self._has_own_labels or arguments.top is not None
        if picture is not None:
            real = self._real(results)
            if not mask and (found := self._boxes(real, picture, draw)):
                return found
            has_scores = any(classes.as_scores(y) is not None for y in results.values())
            planes = masks.find_planes(real, picture.size)
            if planes is not None and (draw or mask or (self._labels and not has_scores)):
                return self._mask(masks.mask_of(planes, picture.image.size), picture, draw, mask)
        if draw or mask or arguments.boxes:
            shapes = {name: list(array.shape) for name, array in results.items()}
            verdict = "no mask" if mask else "neither boxes nor a mask"
            raise InvalidArgumentError(
                f"the outputs {shapes} are {verdict} of a known form. "
                "If they are offsets from anchors, save them with --output, and decode them as the model's "
                "authors do"
            )
        if not wants_classes and (not self._labels or arguments.full):
            return Findings()
        # A model's own labels are no reason to refuse a run whose outputs they do not fit.
        by_output = dict.fromkeys(results, self._labels[0]) if self._has_own_labels else self._packed
        top = classes.top_classes(results, by_output, arguments.top, self._has_own_labels)
        if wants_classes and not top:
            top = classes.top_classes(results, {}, arguments.top, is_demanded=True)
        return Findings(top)

    def _real(self, results: Mapping[str, Array]) -> dict[str, Array]:
        steps = {port.name: port.quantization for port in self._model.outputs}
        return {
            name: q.dequantize(y) if (q := steps.get(name)) and y.dtype.kind in "iu" else y
            for name, y in results.items()
        }

    def _names(self, count: int | None) -> dict[int, str]:
        found = next(filter(None, (file.fitted(count) for file in self._labels)), None)
        if found is None and self._has_own_labels:
            raise self._labels[0].misfit(count)
        return found or {}

    @cached_property
    def _post_processing(self) -> tuple[list[str], int] | None:
        """The outputs that a DetectionPostProcess layer gives, in its order, and its number of classes."""
        if len(self._model.outputs) < 4:
            return None
        names = {}
        for output in (network := self._model.network).output_layers:
            tensor = output.inputs[0]
            while tensor.producer.type in ("Quantize", "Dequantize", "Cast"):
                tensor = tensor.producer.inputs[0]
            names[tensor] = output.name
        for layer in network.layers:
            if layer.type == "DetectionPostProcess" and names.keys() >= set(layer.outputs):
                return [names[tensor] for tensor in layer.outputs], vars(layer.operation)["num_classes"]
        return None

    def _is_one_row_of_scores(self, results: Mapping[str, Array]) -> bool:
        """Six or seven scores can look like one box. But a detector's rows are many, or vary in number."""
        (name, y), *others = results.items()
        if others or (scores := classes.as_scores(y)) is None or len(scores) > 1:
            return False
        shape = next((port.shape for port in self._model.outputs if port.name == name), y.shape)
        return (shape is not None and None not in shape) or bool(((y >= 0) & (y <= 1)).all())

    def _boxes(self, results: Mapping[str, Array], picture: Picture, draw: str | None) -> Findings | None:
        arguments, layer = self._arguments, self._post_processing
        found: boxes.Candidates | None
        if layer and results.keys() >= set(layer[0]):
            found = boxes.from_post_processing([results[name] for name in layer[0]], layer[1])
        elif not arguments.boxes and self._is_one_row_of_scores(results):
            return None
        else:
            found = boxes.find_candidates(results, next(iter(self._labels), None))
        box_format = found and (arguments.boxes or found.box_format or boxes.guess_format(found.boxes))
        if not found or not box_format:
            return None
        names, size = self._names(found.class_count), picture.image.size
        shown = boxes.detections(found, box_format, names, arguments.threshold, picture.size, size)
        shown = shown[: arguments.top]
        if draw:
            from armjit.cli.jobs import painting

            painting.save(painting.with_boxes(picture.image, shown), draw)
        guess = "" if layer or arguments.boxes else f", read as {box_format} (see --boxes)"
        title = f"{len(shown)} box(es) with a score of {arguments.threshold:g} or more{guess}"
        headers = [">class", ">score", ">left", ">top", ">right", ">bottom", *["label"] * bool(names)]
        rows = [
            (x.class_index, f"{x.score:.3f}", *map(round, x.box), x.label or "")[: len(headers)]
            for x in shown
        ]
        table = f", in pixels of the {size[0]}x{size[1]} image:\n{Table(headers, rows)}" if rows else "."
        records = [
            {
                "class": x.class_index,
                **({"label": x.label} if x.label else {}),
                "score": x.score,
                "box": x.box,
            }
            for x in shown
        ]
        return Findings(data={"detections": records}, paragraphs=(title + table,))

    def _mask(self, found: masks.Mask, picture: Picture, draw: str | None, path: str | None) -> Findings:
        from armjit.cli.jobs import painting

        # The one name of a mask of one channel is that of what it covers.
        single = found.coverage is not None and next(filter(None, (x.fitted(1) for x in self._labels)), None)
        names = {0: "background", 1: single[0]} if single else self._names(found.class_count)
        if path:
            painting.save(painting.mask_image(found), path)
        if draw:
            painting.save(painting.with_mask(picture.image, found), draw)
        present, counts = np.unique(found.classes, return_counts=True)
        shares = sorted(zip(present.tolist(), counts / found.classes.size, strict=True), key=lambda x: -x[1])
        shares = shares[: self._arguments.top]
        headers = [">class", ">of the image", *["label"] * bool(names)]
        rows = [(index, f"{share:.1%}", names.get(index, ""))[: len(headers)] for index, share in shares]
        records = [
            {"class": index, **({"label": names[index]} if index in names else {}), "share": share}
            for index, share in shares
        ]
        return Findings(data={"segments": records}, paragraphs=(Table(headers, rows),))
