"""Measure every figure of docs/benchmarks.md, in about half an hour on a quiet machine."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

BENCHMARKS = [
    ("frames.py", "outputs"),
    ("frames.py", "stores"),
    *([("frames.py", "peer")] if find_spec("droplets_gpu") else []),
    ("speed.py",),
    ("pulses.py", "speed"),
    ("starting.py", "warm"),
    ("starting.py", "first"),
    ("own_numerics.py",),
    ("scale.py", tempfile.gettempdir()),
]

if __name__ == "__main__":
    for script, *arguments in BENCHMARKS:
        print(f"\n## {script}", *arguments, flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)
