"""Inference on the CPU, through ONNX Runtime."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.errors import InputError
from felsight.learning.model import GRAPH, Model


def open_session(graph: bytes) -> Any:
    """A session on one thread: more cores are used by more workers, which scales better."""
    # ONNX Runtime reads this as it is imported, and otherwise reports usage over the network.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


@lru_cache(maxsize=32)
def _session(folder: Path, sha256: str) -> Any:
    try:
        return open_session((folder / GRAPH).read_bytes())
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"{folder / GRAPH} is damaged ({error}). Copy or train the model again.") from None


def infer(model: Model, inputs: FloatArray, batch: int) -> FloatArray:
    """The network's output, computed `batch` rows at a time so that its layers stay in the cache."""
    session = _session(model.folder, model.sha256)
    starts = range(0, len(inputs), batch)
    return np.concatenate([session.run(None, {"input": inputs[at : at + batch]})[0] for at in starts])
