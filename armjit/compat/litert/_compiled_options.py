"""The options of LiteRT's CompiledModel."""

import enum
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

from armjit.compat._errors import refused_function, refused_names


class HardwareAccelerator(enum.IntFlag):
    CPU = 1
    GPU = 2
    NPU = 4


class CpuKernelMode(enum.IntEnum):
    """REFERENCE runs on CpuRef alone."""

    DELEGATE = 0
    REFERENCE = 1
    BUILTIN = 2


@dataclass
class CpuOptions:
    """Those that tune XNNPACK have no effect."""

    num_threads: int = 0
    kernel_mode: CpuKernelMode | None = None
    enable_ynnpack: bool = False
    xnnpack_flags: int | None = None
    xnnpack_weight_cache_path: str = ""


class _Unused(SimpleNamespace):
    """Settings for hardware that armjit does not use. Any are kept, and none has an effect."""

    def __getattr__(self, name: str) -> None:
        """A setting that has not been given."""
        if name.startswith("_"):
            raise AttributeError(name)


GpuOptions = EnvironmentOptions = QualcommOptions = IntelOpenVinoOptions = _Unused
globals().update(
    refused_names(
        {
            "it runs on the CPU alone": (
                "IntelOpenVinoGraphBackend IntelOpenVinoPerformanceMode QualcommBackend "
                "QualcommDspPerformanceMode QualcommGraphIOTensorMemType QualcommGraphPriority "
                "QualcommHtpPerformanceMode QualcommLogLevel QualcommOptimizationLevel QualcommProfiling"
            )
        }
    )
)
NATIVE_HANDLE = property(refused_function("capsule", "it is a handle of LiteRT's native code"))


class Options:
    def __init__(
        self,
        hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU,
        cpu_options: CpuOptions | None = None,
        gpu_options: object = None,
        qualcomm_options: object = None,
        intel_openvino_options: object = None,
    ) -> None:
        self.hardware_accelerators, self.cpu_options = hardware_accelerators, cpu_options or CpuOptions()
        self.gpu_options = gpu_options or _Unused()
        self.qualcomm_options = qualcomm_options or _Unused()
        self.intel_openvino_options = intel_openvino_options or _Unused()

    @classmethod
    def create(cls) -> Self:
        return cls()


class Environment:
    """In LiteRT it holds the accelerators' libraries. Here it holds nothing."""

    def __init__(self, options: object = None) -> None:
        self.options = options or _Unused()

    @classmethod
    def create(cls, options: object = None, **settings: Any) -> Self:
        return cls(
            _Unused(runtime_path=options) if isinstance(options, str) else options or _Unused(**settings)
        )

    capsule = NATIVE_HANDLE

    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
