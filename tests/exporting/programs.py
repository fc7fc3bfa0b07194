"""Builds and runs C programs around exported models."""

import platform
import shutil
import subprocess

import numpy as np
import pytest

HOST = None, ["gcc"], []
ARM = "aarch64-linux", ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64", "-cpu", "max"]

# For each set of inputs on its standard input: the status, and then the outputs.
_MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "net.h"

int main(int count, char **arguments) {
    void *inputs[NET_INPUT_COUNT + 1], *outputs[NET_OUTPUT_COUNT];
    void *arena = aligned_alloc(64, NET_ARENA_BYTES);
    for (int i = 0; i < NET_INPUT_COUNT; i++) inputs[i] = malloc(net_input_bytes[i] + 1);
    for (int i = 0; i < NET_OUTPUT_COUNT; i++) outputs[i] = calloc(net_output_bytes[i] + 1, 1);
    int status = net_reset(arena);
    if (status || count < 2) return status;
    for (int run = atoi(arguments[1]); run; run--) {
        for (int i = 0; i < NET_INPUT_COUNT; i++)
            if (fread(inputs[i], 1, net_input_bytes[i], stdin) != net_input_bytes[i]) return 99;
        putchar(net_run((const void *const *)inputs, outputs, arena));
        for (int i = 0; i < NET_OUTPUT_COUNT; i++) fwrite(outputs[i], 1, net_output_bytes[i], stdout);
        void *moved = memcpy(aligned_alloc(64, NET_ARENA_BYTES), arena, NET_ARENA_BYTES);
        memset(arena, 0xFF, NET_ARENA_BYTES);
        arena = moved;
    }
    return 0;
}
"""


def require(machine):
    target, compiler, emulator = machine
    if platform.system() != "Linux" or not all(
        shutil.which(command[0]) for command in (compiler, emulator) if command
    ):
        pytest.skip(f"it needs {compiler[0]} on Linux, and for Arm qemu-user")
    return target


def build(folder, machine=HOST, text=_MAIN, objects=("net.o",)):
    (folder / "main.c").write_text(text)
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic", "-trigraphs"]
    subprocess.run([*machine[1], *flags, "main.c", *objects, "-lm", "-o", "main"], cwd=folder, check=True)
    return [*machine[2], str(folder / "main")]


def run(command, calls, like):
    """Each call's status and outputs, which have the shapes and types of those in `like`."""
    data = b"".join(np.asarray(x).tobytes() for inputs in calls for x in inputs)
    data = subprocess.run(
        [*command, str(len(calls))], input=data, capture_output=True, check=True, timeout=120
    ).stdout
    found, position = [], 0
    for _ in calls:
        status, position, outputs = data[position], position + 1, []
        for y in like:
            outputs.append(np.frombuffer(data, y.dtype, y.size, position).reshape(y.shape).copy())
            position += y.nbytes
        found.append((status, outputs))
    assert position == len(data)
    return found
