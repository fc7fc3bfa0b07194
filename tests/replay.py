"""Prints the kernels that CpuAcc runs for some models, so that `diff` can show what a change did to them.

    python -m tests.replay MODEL... > before.txt

Each kernel call gets a line: the kernel's name, a digest of its code, its tiles, and its arguments in the
order in which the code first uses them. Neither depends on the arguments' names or places in the table. A
constant appears as a digest of its bytes, and a place in the arena as its offset, or as 0 where the binder
writes it.
"""

import argparse
import re
import warnings
from pathlib import Path

import numpy as np
import xxhash

import armjit
from armjit.backends.cpu_acc.native import abi

UNKNOWN_BATCH, UNKNOWN_EXTENT = 1, 64


def digest(data):
    return xxhash.xxh32_hexdigest(data)


def normalized(llvm_ir):
    """A digest of a kernel's code, and the words of its table that it reads, in the order of their use."""
    body = llvm_ir[llvm_ir.index("define") :].split("\n}")[0].split("\n", 1)[1]
    body = re.sub(r"\s*;.*|, !noalias !\d+|(?<=\)) #\d+", "", body)
    table = re.search(r"(%\S+) = inttoptr i64 %arguments", body)[1]
    places = {table: 0}
    for line, name, offset in re.findall(rf"( *(%\S+) = getelementptr i8, ptr {table}, i64 (\d+)\n)", body):
        places[name], body = int(offset) // 8, body.replace(line, "")
    words = {}
    for line, name, place in re.findall(r"( *(%\S+) = load \w+, ptr (%[\w.]+), align 1\n)", body):
        if place in places:
            words[name], body = places[place], body.replace(line, "")
    numbers = {}

    def rename(match):
        name = "%" + match[0].strip("%:")
        return f"%{numbers.setdefault(words.get(name, name), len(numbers))}"

    body = re.sub(r"%[\w.]+|^[\w.]+:", rename, body, flags=re.M)
    return digest(body.encode()), [key for key in numbers if isinstance(key, int)]


def calls(workload):
    """A line for each of a CpuAcc workload's kernels."""
    _, (words, relocations, *constants) = workload.save()
    regions = ["arena{:+}" for _ in workload._executable.regions]
    regions += [f"{digest(c.tobytes())}{{:+}}" for c in constants]
    regions = ["table"] + ["code"] * len(workload.kernels) + regions
    if workload._latest:  # as the binder has left it, but without addresses
        bound = workload._latest.table
        words = np.where((words == 0) & (abs(bound) < 2**32), bound, words)
    texts = {word: regions[region].format(words[word]) for word, region in relocations}
    patches = words[words[1] // 8 :][: words[2] * abi.PATCH_WORDS].reshape(-1, abi.PATCH_WORDS)
    texts |= {place // 8: f"caller{array}{offset:+}" for place, array, offset in patches}
    entry = words[0] // 8
    for kernel in workload.kernels:
        code, used = normalized(kernel.llvm_ir())
        start = words[entry + 1] // 8
        tiles, shared = words[entry + 2 : entry + 4]
        entry += len(abi.ENTRY_FIELDS)
        arguments = " ".join(texts.get(start + word, str(words[start + word])) for word in used)
        yield f"{kernel.name} {code} {tiles} {'shared' if shared else 'serial'} tile(s): {arguments}"


def replay(path, **options):
    model = armjit.compile(path, cache=False, **options)
    if not model.workloads:
        shapes = [
            [n or (UNKNOWN_EXTENT if axis else UNKNOWN_BATCH) for axis, n in enumerate(port.shape)]
            for port in model.inputs
        ]
        model(*(np.ones(shape, port.dtype) for shape, port in zip(shapes, model.inputs, strict=True)))
    for workload in model.workloads:
        if workload.has_code:
            yield f"arena of {workload.arena_bytes} bytes"
            yield from calls(workload)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--instruction-set")
    chosen = vars(parser.parse_args())
    warnings.simplefilter("ignore")
    for path in chosen.pop("models"):
        try:
            for line in replay(path, **chosen):
                print(f"{path.stem}: {line}")
        except armjit.ArmjitError as error:
            print(f"{path.stem}: {error}")
