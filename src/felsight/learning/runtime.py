"""Run a network on the CPU: by the interpreter, or through ONNX Runtime for a model that has no steps."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.errors import InputError
from felsight.learning.interpreter import Interpreter
from felsight.learning.model import GRAPH, Model
from felsight.learning.steps import INPUT


def open_session(graph: bytes) -> Any:
    """Return a session on one thread: more cores are used by more workers, which scales better."""
    # ONNX Runtime reads this as it is imported, and otherwise reports usage over the network.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


@lru_cache(maxsize=32)
def _session(model: Model) -> Any:
    graph = model.read(GRAPH)
    try:
        return open_session(graph)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(
            f"{model.folder / GRAPH} is damaged ({error}). Copy or train the model again."
        ) from None


def infer(model: Model, inputs: FloatArray, batch: int, **constants: FloatArray) -> FloatArray:
    """Return the graph's output, computed `batch` rows at a time so that its layers stay in the cache."""
    session, starts = _session(model), range(0, len(inputs), batch)
    return np.concatenate(
        [session.run(None, {INPUT: inputs[at : at + batch], **constants})[0] for at in starts]
    )


def network_on_cpu(
    model: Model, shape: tuple[int, ...], batch: int, **constants: FloatArray
) -> Callable[[FloatArray], FloatArray]:
    """Return a function of inputs (shot, *shape) that runs the model's steps or, without them, its graph."""
    stepped = model.stepped()
    if stepped is None:
        return partial(infer, model, batch=batch, **constants)
    with model.reading():
        return Interpreter(stepped.given(**constants), shape, batch)
