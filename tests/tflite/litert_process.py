"""Runs LiteRT in a process of its own for each model, since a bad model can crash it or spoil its heap."""

import atexit
import os
import pickle
import resource
import signal
import subprocess
import sys
from functools import cache, partial

import numpy as np

from tests.isolation import ROOT

SECONDS = 20


class RefusalError(Exception):
    """LiteRT has no answer for the model: it raised an error, crashed or hung."""


def _interpreter(module, data, kernels):
    """The `kernels` GENAI are the built-in ones and the custom operators of language models."""
    make = module.Interpreter
    if kernels == "GENAI":
        from ai_edge_litert.pywrap_genai_ops import GenAIOpsRegisterer

        make = partial(module.InterpreterWithCustomOps, custom_op_registerers=[GenAIOpsRegisterer])
        kernels = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    return make(
        model_content=data, num_threads=1, experimental_op_resolver_type=module.OpResolverType[kernels]
    )


def interpreter_runs(module, data, feeds, kernels):
    """The outputs by name for each feed in turn, so that state carries over. `module` has the Interpreter."""
    engine, runs = _interpreter(module, data, kernels), []
    for feed in feeds:
        inputs = {detail["name"]: detail for detail in engine.get_input_details()}
        for name, array in feed.items():
            if array.shape != tuple(inputs[name]["shape"]):
                engine.resize_tensor_input(inputs[name]["index"], array.shape)
        engine.allocate_tensors()
        for name, array in feed.items():
            if array.size:
                engine.set_tensor(inputs[name]["index"], array)
        engine.invoke()
        runs.append({detail["name"]: _output(engine, detail) for detail in engine.get_output_details()})
    return runs


def _output(engine, detail):
    """LiteRT will not hand out an empty tensor that has no memory."""
    empty = 0 in detail["shape"]
    return np.empty(detail["shape"], detail["dtype"]) if empty else engine.get_tensor(detail["index"])


def litert_runs(data, feeds, kernels):
    """`interpreter_runs` on the real LiteRT."""
    server = _server()
    pickle.dump((data, feeds, kernels), server.stdin)
    server.stdin.flush()
    answer = pickle.load(server.stdout)
    if isinstance(answer, str):
        raise RefusalError(answer)
    return answer


@cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([sys.executable, "-m", __spec__.name], cwd=ROOT, **pipes)
    atexit.register(server.communicate)
    return server


def _serve():
    """A fork for each request costs a few milliseconds, where a fresh process would import LiteRT again."""
    from ai_edge_litert import interpreter

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while sys.stdin.buffer.peek(1):
        request, (source, sink) = pickle.load(sys.stdin.buffer), os.pipe()
        if not (child := os.fork()):
            _answer(interpreter, request, sink)
        os.close(sink)
        with open(source, "rb") as pipe:
            answer = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        sys.stdout.buffer.write(pickle.dumps(f"it died with status {status}") if status else answer)
        sys.stdout.buffer.flush()


def _answer(interpreter, request, sink):
    signal.alarm(SECONDS)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        answer = interpreter_runs(interpreter, *request)
    except (ValueError, RuntimeError, MemoryError) as error:
        answer = str(error)
    with open(sink, "wb") as pipe:
        pickle.dump(answer, pipe)
    os._exit(0)


if __name__ == "__main__":
    _serve()
