"""Devices and allocators. There is only the CPU's memory, so these are descriptions and no more."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

from armjit.compat._errors import also, refused_function
from armjit.errors import UnsupportedError

ONLY_THE_CPU = "the CPU is the only device and provider"


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 1


class ArenaExtendStrategy(IntEnum):
    kNextPowerOfTwo = 0
    kSameAsRequested = 1


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise also(UnsupportedError(f"armjit has no memory on {device_type!r}; use 'cpu'"), RuntimeError)


class OrtDevice:
    """The CPU, for which each of these numbers is 0."""

    def __init__(self, device_type: int = 0, *memory_and_ids: int) -> None:
        require_cpu("cpu" if device_type == self.cpu() else f"device type {device_type}")

    @staticmethod
    def cpu() -> int:
        return 0

    default_memory = cpu
    cann, cuda, dml, fpga, gpu, npu, webgpu = (
        staticmethod(refused_function(f"OrtDevice.{name}", ONLY_THE_CPU))
        for name in ("cann", "cuda", "dml", "fpga", "gpu", "npu", "webgpu")
    )

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        require_cpu(ort_device_name)
        return cls()

    def device_id(self) -> int:
        return 0

    device_type = device_vendor_id = device_mem_type = vendor_id = mem_type = device_id


def get_ort_device_type(device_type: str) -> int:
    require_cpu(device_type)
    return OrtDevice.cpu()


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_ARENA_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0

    def __post_init__(self) -> None:
        require_cpu(self.name)

    create_v2 = staticmethod(refused_function("OrtMemoryInfo.create_v2", ONLY_THE_CPU))


@dataclass
class OrtArenaCfg:
    """Kept, and without effect: a model's arena is as large as its plan needs."""

    max_mem: Any = 0
    arena_extend_strategy: int = -1
    initial_chunk_size_bytes: int = -1
    max_dead_bytes_per_chunk: int = -1
    initial_growth_chunk_size_bytes: int = -1
    max_power_of_two_extend_bytes: int = -1

    def __post_init__(self) -> None:
        if isinstance(fields := self.max_mem, dict):  # the other form of the call
            vars(self).update({"max_mem": 0} | fields)
