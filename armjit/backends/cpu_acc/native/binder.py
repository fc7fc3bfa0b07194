"""The binder: a small interpreter, compiled by Numba, that fills a caller's table for this call's shapes.

An instruction is an operation and three operands, which are mostly places in the table. The arithmetic is
that of `armjit.extents.operations`. The binder is a coroutine: it returns whenever there are kernels to run
or Python has to help, and goes on from there. One compiled binder serves every model.
"""

import ctypes
from typing import Any

from armjit.backends.cpu_acc.gaps import give_back, start_empty, take
from armjit.backends.cpu_acc.native import abi
from armjit.extents.operations import calculate

COPY = 16  # target = a
REQUIRE = 17  # miss if a is negative
# Of the inputs. The table is no longer bound if one of the last two changes its target.
EXPECT_RANK = 18  # miss unless input number a has rank b
EXPECT_EXTENT = 19  # miss unless axis b of input number a is as long as the target says
WATCH_EXTENT = 20  # target = that axis
WATCH_VALUE = 21  # target = an element of input number a. Word b has its offset, and the next its width
READ = 22  # target = the integer at address a, whose width is in word b
# Of memory. Word b starts a list of gaps.
START_REGION = 23
ALLOCATE = 24  # target = the offset of a bytes
RELEASE = 25  # a bytes, from the offset in the target
RESERVE = 26  # ask Python for more if region number b, whose words start at the target, has less than a bytes
# Of control. A jump's target is an instruction's number.
JUMP_UNLESS = 27  # jump if a is 0
JUMP_IF_BOUND = 28  # and return
BOUND = 29  # return, and say that the table has changed
COUNT_TURN = 30  # loop number b has made a turns
RUN = 31  # return, for the executor to run the entries from number a up to b

_TURNS_PER_PAUSE = 1 << 16


def word_at(address: int) -> int:
    """The compiler makes one instruction of this, and of the next."""
    return ctypes.c_int64.from_address(address).value


def byte_at(address: int) -> int:
    return ctypes.c_uint8.from_address(address).value


def _integer_at(address: int, width: int) -> int:
    """`width` counts bytes, and is negative for a signed type."""
    size, value = abs(width), 0
    for i in range(size):
        value |= byte_at(address + i) << 8 * i
    is_negative = width < 0 and size < 8 and value >> 8 * size - 1
    return value - (1 << 8 * size) if is_negative else value


def _inspect(words: Any, operation: int, target: int, array: int, b: int) -> bool:
    """One instruction on an input. False if the plan does not serve it."""
    if operation == EXPECT_RANK:
        return byte_at(array + abi.ARRAY_RANK) == b
    if operation == WATCH_VALUE:
        value = _integer_at(word_at(array + abi.ARRAY_DATA) + words[b], words[b + 1])
    else:
        value = word_at(word_at(array + abi.ARRAY_SHAPE) + 8 * b)
    if value != words[target]:
        if operation == EXPECT_EXTENT:
            return False
        words[target], words[abi.IS_BOUND] = value, 0
    return True


def interpret(words: Any, instructions: Any, inputs: int) -> None:
    counter, status = words[abi.COUNTER], abi.DONE_RUNNING
    if inputs:
        counter = words[abi.NEXT] = words[abi.STOP] = 0
    while status == abi.DONE_RUNNING:
        operation, target = instructions[counter, 0], instructions[counter, 1]
        a, b = instructions[counter, 2], instructions[counter, 3]
        counter += 1
        if operation == COPY:
            words[target] = words[a]
        elif operation < COPY:
            words[target] = calculate(operation, words[a], words[b])
        elif operation == RUN:
            words[abi.NEXT], words[abi.STOP] = a, b
            break
        elif operation == REQUIRE:
            if words[a] < 0:
                status = abi.MISSED
        elif operation == JUMP_UNLESS:
            if words[a] == 0:
                counter = target
        elif operation == ALLOCATE:
            words[target] = take(words, b, words[a])
        elif operation == RELEASE:
            give_back(words, b, words[target], words[a])
        elif operation <= WATCH_VALUE:
            if not _inspect(words, operation, target, word_at(inputs + abi.TUPLE_ITEMS + 8 * a), b):
                status = abi.MISSED
        elif operation == READ:
            words[target] = _integer_at(words[a], words[b])
        elif operation == START_REGION:
            start_empty(words, b)
        elif operation == RESERVE:
            words[target + abi.REGION_NEED] = words[a]
            if words[a] > words[target + abi.REGION_CAPACITY]:
                status, words[abi.STATUS + 1] = abi.NEEDS_MEMORY, b
        elif operation == COUNT_TURN:
            if words[a] > words[abi.LOOP_TURNS]:
                status, words[abi.STATUS + 1] = abi.TOO_MANY_TURNS, b
            elif words[a] % _TURNS_PER_PAUSE == 0:
                status = abi.PAUSED
        elif operation == BOUND:
            status, words[abi.IS_BOUND] = abi.REBOUND, 1
        elif words[abi.IS_BOUND]:
            counter = target
            break
    words[abi.COUNTER], words[abi.STATUS] = counter, status
