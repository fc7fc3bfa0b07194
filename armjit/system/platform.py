"""All that differs between Linux, macOS and Windows. No other module asks which one it runs on."""

import contextlib
import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any, BinaryIO, NamedTuple


class System(NamedTuple):
    """What generated code has to know of an operating system. It need not be the one that compiles."""

    name: str
    triple: str
    """LLVM's name for it, after the architecture."""
    yield_function: str
    """Lets another thread have the CPU."""
    clock_id: int | None
    """The monotonic clock's number for clock_gettime. None stands for QueryPerformanceCounter."""
    has_affinity: bool = False
    """Whether a thread can ask for its CPU and choose another, with the sched_ functions."""


LINUX = System("linux", "unknown-linux-gnu", "sched_yield", clock_id=1, has_affinity=True)
# This clock is CLOCK_UPTIME_RAW, since CLOCK_MONOTONIC counts whole microseconds there.
MACOS = System("macos", "apple-macosx11.0", "sched_yield", clock_id=8)
# Windows' calling convention, in the ELF format that armjit's linker reads.
WINDOWS = System("windows", "pc-windows-msvc-elf", "SwitchToThread", clock_id=None)


class Platform(NamedTuple):
    architecture: str
    """x86_64 or aarch64."""
    system: System

    @property
    def is_arm(self) -> bool:
        return self.architecture == "aarch64"


@cache
def host_platform() -> Platform | None:
    """This process's platform, or None if CpuAcc cannot generate code for it."""
    if sys.maxsize < 2**32:
        return None
    if sys.platform == "win32":
        # The interpreter's architecture counts, not the machine's, which may be emulating it.
        return Platform("x86_64", WINDOWS) if "AMD64" in sys.version else None
    system = {"linux": LINUX, "darwin": MACOS}.get(sys.platform)
    architecture = os.uname().machine.replace("arm64", "aarch64")
    return Platform(architecture, system) if system and architecture in ("x86_64", "aarch64") else None


# Processes and CPUs


def at_fork(**hooks: Callable[[], object]) -> None:
    """os.register_at_fork, where there is a fork."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def allowed_cpus() -> int:
    """How many CPUs this process may use. On a Mac, the efficiency cores would hold the others up."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    count = 0
    if sys.platform == "darwin":
        count = _sysctl("hw.perflevel0.logicalcpu")
    elif sys.platform == "win32":
        own, everyones, this_process = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p(-1)
        _function("GetProcessAffinityMask")(this_process, ctypes.byref(own), ctypes.byref(everyones))
        count = own.value.bit_count()
    return count or os.cpu_count() or 1


def _sysctl(name: str) -> int:
    """A Mac's integer setting, or 0 if it has none of this name."""
    value, size = ctypes.c_int(0), ctypes.c_size_t(4)
    _function("sysctlbyname")(
        name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return value.value


# C functions


@cache
def _libraries() -> list[ctypes.CDLL]:
    if sys.platform == "win32":
        system = [ctypes.CDLL(name, use_last_error=True) for name in ("ucrtbase", "kernel32", "ntdll")]
        return [ctypes.pythonapi, *system]
    return [ctypes.CDLL(None, use_errno=True)]


def _function(name: str, result: Any = ctypes.c_int) -> Any:
    for library in _libraries():
        if hasattr(library, name):
            function = library[
                name
            ]  # unlike the attribute, this is a new object, whose types are ours to set
            function.restype = result
            return function
    raise LookupError(f"neither Python nor the system's libraries have a function {name}")


@cache
def function_address(name: str) -> int:
    """Where a function of Python's C API, the C library or the system lies in this process."""
    return ctypes.cast(_function(name), ctypes.c_void_p).value or 0


def _last_error() -> OSError:
    if sys.platform == "win32":
        return ctypes.WinError(ctypes.get_last_error())
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


# Pages of memory


def _owning_view(address: int, size: int, release: Callable[..., object], *arguments: Any) -> memoryview:
    """These bytes, which are released once nothing refers to them."""
    memory = (ctypes.c_ubyte * size).from_address(address)
    # At exit, other threads may still be using them.
    weakref.finalize(memory, release, ctypes.c_void_p(address), *arguments).atexit = False
    return memoryview(memory).cast("B")


def new_pages(size: int) -> memoryview:
    """Zeros that start on a page of their own, for `make_executable` or `make_inaccessible`."""
    if sys.platform != "win32":
        return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
    commit_and_reserve, read_write, release = 0x3000, 0x04, 0x8000
    allocate = _function("VirtualAlloc", ctypes.c_void_p)
    if not (address := allocate(None, ctypes.c_size_t(size), commit_and_reserve, read_write)):
        raise _last_error()
    return _owning_view(address, size, _function("VirtualFree"), ctypes.c_size_t(0), release)


def prefer_huge_pages(pages: memoryview) -> None:
    """A hint, for what `new_pages` gave. Only Linux takes it, and only if it is built with them."""
    if sys.platform == "linux" and isinstance(pages.obj, mmap.mmap):
        with contextlib.suppress(OSError):
            pages.obj.madvise(mmap.MADV_HUGEPAGE)


def return_free_memory() -> None:
    """glibc keeps what has been freed in the middle of its heap, unless it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


def make_executable(address: int, size: int) -> None:
    """From now on these pages can be run and read, but not written."""
    _protect(address, size, posix=0x5, windows=0x20)
    if sys.platform == "darwin":  # Linux does this by itself, and x86 has no need
        _function("sys_icache_invalidate", None)(ctypes.c_void_p(address), ctypes.c_size_t(size))


def make_inaccessible(address: int, size: int) -> None:
    _protect(address, size, posix=0x0, windows=0x01)


def _protect(address: int, size: int, posix: int, windows: int) -> None:
    pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        done = _function("VirtualProtect")(*pages, windows, ctypes.byref(ctypes.c_ulong()))
    else:
        done = _function("mprotect")(*pages, posix) == 0
    if not done:
        raise _last_error()


# Files

OPEN_FILES_ARE_LOCKED = sys.platform == "win32"
"""Whether a file that is open or mapped can be neither replaced nor deleted."""


def map_file(file: BinaryIO, size: int) -> memoryview:
    """A file's bytes, read-only. Unlike Python's own mapping, this uses up no descriptor."""
    if sys.platform == "win32":  # there it takes a handle, of which there are millions
        return memoryview(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ))
    length, offset = ctypes.c_size_t(size), ctypes.c_int64(0)
    address = _function("mmap", ctypes.c_ssize_t)(
        None, length, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), offset
    )
    if address == -1:
        raise _last_error()
    return _owning_view(address, size, _function("munmap"), length).toreadonly()


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can have written the file. Windows has that by the profile folder's rights."""
    return sys.platform == "win32" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)
