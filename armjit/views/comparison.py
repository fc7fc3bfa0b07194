"""`armjit.compare`: two networks on the same samples. docs/quantizing.md explains the figures."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from armjit.display.text import Table, printable, short_name
from armjit.graph import Network
from armjit.quantizing.comparison import Agreement, TensorError, measure
from armjit.quantizing.samples import Sample, as_network, checked_samples
from armjit.sources import ModelSource
from armjit.views.plots import Plot
from armjit.views.view import Folded, Part, View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WORST = 5


class Comparison(View):
    """A view whose figures are also in `tensors`, `outputs`, `worst` and `agreement`."""

    def __init__(self, samples: int, tensors: Sequence[TensorError], agreement: Sequence[Agreement]) -> None:
        self.samples, self.tensors = samples, list(tensors)
        self.outputs = {row.name: row for row in tensors if row.is_output}
        self.worst = sorted((row for row in tensors if row.added), key=lambda row: -row.added)[:_WORST]
        self.agreement = {row.name: row for row in agreement}
        parts: list[Part] = [self._outputs_table()] if self.outputs else []
        if self.worst:
            rows = [(f"{row.added:.2e}", f"{row.snr:.1f}", row.type, row.layer) for row in self.worst]
            parts.append(Table([">added noise", ">SNR (dB)", "type", "layers that add the most"], rows))
        rows = [(short_name(row.name, 56), row.type, f"{row.added:.2e}", f"{row.snr:.1f}") for row in tensors]
        table = Table(["tensor", "type", ">added noise", ">SNR (dB)"], rows)
        parts += [Plot(partial(_draw, self.tensors, self.worst)), Folded("Each shared tensor", table)]
        super().__init__(f"{len(tensors)} shared tensor(s) on {samples} sample(s)", parts)

    def _outputs_table(self) -> Table:
        rows = []
        for name, output in self.outputs.items():
            found = self.agreement.get(name)
            shares = (f"{found.top1:.1%}", f"{found.top5:.1%}") if found else ("", "")
            rows.append((name, f"{output.snr:.1f}", *shares))
        return Table(["output", ">SNR (dB)", ">same top class", ">in the top 5"], rows)


def compare(a: ModelSource | Network, b: ModelSource | Network, samples: Iterable[Sample]) -> Comparison:
    """The error of `b` against `a` in each tensor that has the same name in both.

    `samples` are dicts of inputs. Real numbers are quantized for a network that takes integers.
    """
    checked = checked_samples(samples)
    return Comparison(*measure(as_network(a), as_network(b), checked))


def _draw(tensors: Sequence[TensorError], worst: Sequence[TensorError], axes: "Axes") -> None:
    shown = {i: row for i, row in enumerate(tensors) if math.isfinite(row.snr)}
    axes.plot(list(shown), [row.snr for row in shown.values()], ".-", color="#3182bd", lw=1)
    places = {row: i for i, row in shown.items()}
    for row, marker in zip((row for row in worst if row in places), "osD^v", strict=False):
        label = short_name(printable(row.layer or row.name), 40).replace("$", r"\$")
        axes.plot(places[row], row.snr, marker, color="#b2182b", label=f" {label}")
    if any(row in places for row in worst):
        axes.legend(title="adds the most error", frameon=False, fontsize=8)
    if len(shown) < len(tensors):
        axes.set_title(f"{len(tensors) - len(shown)} tensor(s) are equal or have no finite ratio", size=9)
    axes.set(xlabel="tensor, in the order of a run", ylabel="signal-to-noise ratio (dB)")
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.25)
