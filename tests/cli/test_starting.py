import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

# Each takes about as long to import as a small job does to run.
SLOW_IMPORTS = ("scipy.stats", "scipy.signal", "scipy.optimize", "pandas", "torch", "onnxruntime")


def test_a_small_job_imports_nothing_that_it_can_do_without(counts):
    np.save("counts.npy", counts)
    script = """
import sys
from felsight import streaking, xpfs
streaking.restore(streaking.simulate(4).noisy, output="restored.h5")
xpfs.contrast("counts.npy", method="counts", output="contrast.h5")
print(*sys.modules)
"""
    imported = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert set(SLOW_IMPORTS) & set(imported.split()) == set()


def on_a_terminal(script):
    ours, theirs = pty.openpty()
    settings = os.environ | {
        "XDG_CACHE_HOME": str(Path("cache").absolute()),
        "TERM": "xterm",
        "COLUMNS": "120",
    }
    process, shown = subprocess.Popen([sys.executable, "-c", script], stderr=theirs, env=settings), b""
    os.close(theirs)
    # Linux ends a terminal whose program has left with an error, and not with an empty read.
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            shown += more
    assert process.wait() == 0
    return shown.decode()


def test_the_first_use_says_what_it_waits_for_and_the_second_does_not_wait():
    script = """
import numpy as np
from felsight.core.cache import cached_array
from felsight.xpfs.physics.brightest import most_photons
cached_array("felsight.core.cache", "question", lambda: np.array(most_photons(1.0)))
most_photons(2.0)
"""
    first, second = on_a_terminal(script), on_a_terminal(script)
    assert "Simulating the detector's response" in first
    assert "Compiling for this machine" in first
    assert second == ""
