"""Cases that go wrong in each way that the fuzzer must notice."""

import ctypes
import signal
from unittest import mock

import armjit
from tests.fuzzing.campaign import outcome_of


def _hang():
    signal.setitimer(signal.ITIMER_PROF, 0.05)
    while True:
        pass


FAULTS = [lambda: ctypes.string_at(0), _hang, lambda: {}[0], lambda: bytes(5 << 30)]


def attempt(seed):
    with mock.patch.object(armjit, "compile", lambda *arguments, **options: FAULTS[seed]()):
        return outcome_of(b"", ["CpuRef"])
