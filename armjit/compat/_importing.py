"""The import hook behind `install`.

A module of one of the packages is, in this order: armjit's own; the real package's, if that is installed and
the module is plain Python, as its quantization tools are; or a placeholder that tells why it does not work.
The real packages' native code is never loaded.
"""

import importlib
import re
from collections.abc import Iterator, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NamedTuple

from armjit.compat._errors import also, lacking, refused_class
from armjit.system.locks import uninterrupted


class Package(NamedTuple):
    distribution: str
    """Its name on PyPI."""
    version: str
    """The release that armjit stands in for. Scripts compare it to choose their calls."""
    modules: dict[str, str]
    """The submodules that armjit has, and the module under `armjit.compat` that each takes its names from."""
    tools: tuple[str, ...] = ()
    """The real package's submodules that do not run models."""
    preloaded: tuple[str, ...] = ()
    """The submodules that importing the real package imports too."""


_CAPI = (
    "capi",
    "capi._pybind_state",
    "capi.onnxruntime_pybind11_state",
    "capi.onnxruntime_inference_collection",
)
_LITERT_OPTIONS = (
    "cpu_kernel_mode",
    "cpu_options",
    "environment",
    "gpu_options",
    "hardware_accelerator",
    "intel_openvino_options",
    "options",
    "qualcomm_options",
)
PACKAGES = {
    "onnxruntime": Package(
        "onnxruntime",
        "1.32.0",
        {"": "onnxruntime"}
        | dict.fromkeys(_CAPI, "onnxruntime.capi")
        | {"capi.build_and_package_info": "onnxruntime._process"},
        tools=("backend", "datasets", "quantization", "tools", "transformers"),
        preloaded=_CAPI,
    ),
    "ai_edge_litert": Package(
        "ai-edge-litert",
        "2.4.1",
        {"": "litert", "interpreter": "litert"}
        | dict.fromkeys(("compiled_model", "tensor_buffer"), "litert.compiled_model")
        | dict.fromkeys(_LITERT_OPTIONS, "litert._compiled_options"),
        tools=(
            *("aot", "metrics_interface", "metrics_portable", "schema_py_generated", "tools"),
            *("model_runtime_info_pb2", "profiling_info_pb2"),
        ),
    ),
    "tflite_runtime": Package(
        "tflite-runtime",
        "2.14.0",
        {"": "litert", "interpreter": "litert"},
        tools=("metrics_interface", "metrics_portable"),
    ),
    "pyarmnn": Package("pyarmnn", "22.0.0", {"": "pyarmnn"}),
}
_TOOLS_FOR_RUNNING = {"onnxruntime.transformers.io_binding_helper": "onnxruntime._type_helper"}
"""Libraries call these while they run a model, so a placeholder would not do."""


class StandInFinder:
    """An entry of `sys.meta_path`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        root, _, inner = name.partition(".")
        if (package := PACKAGES.get(root)) is None:
            return None
        real = PathFinder.find_spec(name, path)
        if inner in package.modules:
            # A bare folder of that name, such as an uninstall leaves behind, is not the real package.
            is_real = real and (real.origin or inner)
            return _spec(name, _StandIn(package.modules[inner], package), real if is_real else None)
        if real and isinstance(real.loader, ExtensionFileLoader):
            reason = f"it is native code of the real {root}, which armjit.compat.install() has replaced"
            raise also(lacking(name, reason), ImportError)
        # There is a path only where the real package is installed. What that lacks must stay missing,
        # since libraries try the names of several releases in turn.
        if path or inner.partition(".")[0] not in package.tools:
            return real
        if name in _TOOLS_FOR_RUNNING:
            return _spec(name, _StandIn(_TOOLS_FOR_RUNNING[name], package))
        return _spec(name, _Placeholder(package))

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Libraries ask `importlib.metadata` whether an engine is there. Lists of all packages stay true."""
        wanted = re.sub(r"[-_.]+", "-", getattr(context, "name", None) or "").lower()
        return (_distribution(package) for package in PACKAGES.values() if package.distribution == wanted)


def _spec(name: str, loader: Any, real: ModuleSpec | None = None) -> ModuleSpec:
    spec = ModuleSpec(name, loader, origin=__file__, is_package=True)
    spec.submodule_search_locations = list((real and real.submodule_search_locations) or ())
    spec.has_location = True
    return spec


def _distribution(package: Package) -> Any:
    from importlib.metadata import Distribution

    class StandInDistribution(Distribution):
        def read_text(self, filename: str) -> str | None:
            fields = f"Metadata-Version: 2.1\nName: {package.distribution}\nVersion: {package.version}\n"
            return f"{fields}Summary: armjit, standing in\n" if filename == "METADATA" else None

        def locate_file(self, path: Any) -> Any:
            raise FileNotFoundError(f"armjit stands in for {package.distribution}, and has no {path}")

    return StandInDistribution()


class _StandIn(NamedTuple):
    """Loads a module with the public names of one of armjit's."""

    origin: str
    package: Package

    def create_module(self, spec: ModuleSpec) -> None:
        """A plain module will do."""

    def exec_module(self, module: ModuleType) -> None:
        with uninterrupted():
            origin = importlib.import_module(f"armjit.compat.{self.origin}")
        # Its submodules must be imported under the new name, or there would be two of each.
        for name, value in vars(origin).items():
            if (name[0] != "_" or name.endswith("_version__")) and not isinstance(value, ModuleType):
                setattr(module, name, value)
        vars(module).update(__doc__=origin.__doc__, __version__=self.package.version)
        if module.__name__ in PACKAGES:
            for inner in self.package.preloaded:
                importlib.import_module(f"{module.__name__}.{inner}")


class _Placeholder(NamedTuple):
    """Loads a module in which every name exists, and none works."""

    package: Package

    def create_module(self, spec: ModuleSpec) -> None:
        """A plain module will do."""

    def exec_module(self, module: ModuleType) -> None:
        reason = (
            f"it is a tool of the real package. Run `pip install {self.package.distribution}`; "
            "models will still run on armjit"
        )

        def attribute(name: str) -> object:
            if name.startswith("_"):
                raise AttributeError(name)
            if (full_name := f"{module.__name__}.{name}") in _TOOLS_FOR_RUNNING:
                return importlib.import_module(full_name)
            return vars(module).setdefault(name, refused_class(full_name, reason))

        vars(module)["__getattr__"] = attribute
