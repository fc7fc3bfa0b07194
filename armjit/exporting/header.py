"""The C header of an exported model."""

from collections.abc import Sequence

from armjit.backends.cpu_acc.export.entry_points import Status
from armjit.backends.cpu_acc.instruction_sets import InstructionSet
from armjit.exporting.targets import target_name
from armjit.runtime.signature import Port
from armjit.tensors import MAX_RANK

_MEANINGS = {
    Status.OK: "",
    Status.ERROR_CPU: "this CPU lacks the instruction set",
    Status.ERROR_NOT_RESET: "the arena has not been reset",
    Status.ERROR_INDEX: "an index in the data is out of range",
    Status.ERROR_DATA: "the data gives a shape that a later layer cannot take",
    Status.ERROR_TURNS: "a loop does not end",
    Status.ERROR_OPERATOR: "an operator has raised an exception",
}

_TEXT = """\
/* A model for {target} with {instruction_set}, exported by armjit. Link it with {name}.o and -lm.
 *
 *     void *arena = aligned_alloc(64, {NAME}_ARENA_BYTES);
 *     const void *inputs[{NAME}_INPUT_COUNT] = {{ ... }};  // each of {name}_input_bytes[i], in C order
 *     void *outputs[{NAME}_OUTPUT_COUNT] = {{ ... }};      // each of {name}_output_bytes[i]
 *     int status = {name}_reset(arena);
 *     if (status == {NAME}_OK) status = {name}_run(inputs, outputs, arena);
 *
 * Calls with different arenas may run at once. An output must overlap no other array.
 */
#ifndef ARMJIT_{name}_H
#define ARMJIT_{name}_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {{
#endif

#define {NAME}_INPUT_COUNT {input_count}
#define {NAME}_OUTPUT_COUNT {output_count}
#define {NAME}_ARENA_BYTES {arena_bytes}

{statuses}

/* A quantized element stands for (stored - zero_point) * scale.
 * With more than one scale, they lie along `axis`. */
typedef struct {{
    const char *name;
    const char *type; /* as NumPy calls it, such as "float32" or "int8" */
    int rank;
    size_t shape[{max_rank}];
    int scale_count; /* 0 if it is not quantized */
    int axis;
    const float *scales;
    const long long *zero_points;
}} {name}_port;

{ports}

/* Checks the CPU, and puts the state at its start. Each process calls it before its first run. */
int {name}_reset(void *arena);

/* Runs the model, and keeps its state in the arena. After an error, the state is as it was. */
int {name}_run(const void *const *inputs, void *const *outputs, void *arena);

#ifdef __cplusplus
}}
#endif

#endif
"""


def _string(text: str) -> str:
    """Octal escapes have at most three digits, so they cannot swallow what follows.

    `?` could start a trigraph.
    """
    data = text.encode(errors="backslashreplace")
    return (
        '"' + "".join(chr(x) if 32 <= x < 127 and chr(x) not in '"\\?' else f"\\{x:03o}" for x in data) + '"'
    )


def _braced(items: Sequence[object]) -> str:
    """C has no empty arrays."""
    return "{" + ", ".join(map(str, items or [0])) + "}"


def _ports(name: str, role: str, ports: Sequence[Port]) -> list[str]:
    lines, rows = (
        [f"static const size_t {name}_{role}_bytes[] = {_braced([x.info.nbytes for x in ports])};"],
        [],
    )
    for number, port in enumerate(ports):
        scaling: list[object] = [0, 0, "NULL", "NULL"]
        if quantization := port.quantization:
            scales, zeros = (f"{name}_{role}{number}_{what}" for what in ("scales", "zero_points"))
            lines.append(
                f"static const float {scales}[] = {_braced([f'{x:.9e}f' for x in quantization.scales])};"
            )
            lines.append(f"static const long long {zeros}[] = {_braced(quantization.zero_points)};")
            scaling = [len(quantization.scales), quantization.axis or 0, scales, zeros]
        shape = port.info.dims
        rows.append(
            _braced([_string(port.name), _string(port.dtype.name), len(shape), _braced(shape), *scaling])
        )
    table = "".join(f"    {row},\n" for row in rows or ['{"", "", 0, {0}, 0, 0, NULL, NULL}'])
    return [*lines, f"static const {name}_port {name}_{role}s[] = {{\n{table}}};"]


def header(
    name: str, isa: InstructionSet, inputs: Sequence[Port], outputs: Sequence[Port], arena_bytes: int
) -> str:
    statuses = (
        f"#define {name.upper()}_{x.name} {x.value}" + f" /* {why} */" * bool(why)
        for x, why in _MEANINGS.items()
    )
    return _TEXT.format(
        name=name,
        NAME=name.upper(),
        target=target_name(isa.platform),
        instruction_set=isa.name,
        input_count=len(inputs),
        output_count=len(outputs),
        arena_bytes=arena_bytes,
        statuses="\n".join(statuses),
        max_rank=MAX_RANK,
        ports="\n".join([*_ports(name, "input", inputs), "", *_ports(name, "output", outputs)]),
    )
