"""CpuAcc's stages, in their order. A warm start needs none of them.

    subgraph ─ decompose ─ schedule ─ lay out ─ configure ─ plan memory ─ bind ─▶ Executable

docs/kernels.md follows one convolution through them.
"""

import numpy as np

from armjit.backends.cpu_acc import methods, registry
from armjit.backends.cpu_acc.bind.stage import bind
from armjit.backends.cpu_acc.configure.stage import configure
from armjit.backends.cpu_acc.decompose.stage import decompose
from armjit.backends.cpu_acc.ir.calls import Configuration
from armjit.backends.cpu_acc.lay_out.stage import lay_out
from armjit.backends.cpu_acc.native.executable import Executable
from armjit.backends.cpu_acc.plan_memory import plan_memory
from armjit.backends.cpu_acc.schedule import schedule
from armjit.backends.cpu_acc.settings import Settings
from armjit.backends.interface import Backend
from armjit.graph import Network

__all__ = ["Settings", "bind", "configured", "executable_of", "methods", "registry"]


def configured(subgraph: Network, backend: Backend, settings: Settings) -> Configuration:
    with np.errstate(all="ignore"):  # extreme scales overflow, just as they do in the reference
        return configure(lay_out(schedule(decompose(subgraph, backend), settings), settings), settings)


def executable_of(configuration: Configuration, settings: Settings, apart: bool = False) -> Executable:
    return bind(plan_memory(configuration, apart), settings)
