"""`regimes.py FOLDER [SCALE]`: the paper's training regimes on our network and on CAE-64, at equal cost.

SCALE multiplies the steps. A rerun keeps the models that are finished and goes on with the rest.
"""

import json
import subprocess
import sys
from pathlib import Path

from felsight.cli.main import app

REGIMES = ("1tof", "2tof", "3tof", "general", "spec", "1-4", "1-5")
# Steps that take about 35 seconds of one core. Each architecture has the optimiser that serves it best in
# that time.
TRAINING = {
    "ring": (300, "--batch 64"),
    "cae-64": (170, "--batch 32 --optimiser adamw --learning-rate 0.003"),
}

if __name__ == "__main__":
    folder, scale = Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 1
    folder.mkdir(exist_ok=True)
    models = {folder / f"{name}-{regime}": (name, regime) for name in TRAINING for regime in REGIMES}
    for model, (name, regime) in models.items():
        steps, options = TRAINING[name]
        command = (
            f"streaking train --noise paper --architecture {name} --regime {regime} --steps "
            f"{int(scale * steps)} --epochs 1 {options}"
        )
        if not model.exists():
            app([*command.split(), "-o", str(model)], standalone_mode=False)
    evaluate = [
        "streaking",
        "evaluate",
        *models,
        "--shots",
        "400",
        "--no-maps",
        "--json",
        "--overwrite",
        "-o",
        folder / "report.html",
    ]
    scenarios = json.loads(
        subprocess.run([sys.executable, "-m", "felsight", *evaluate], capture_output=True, check=True).stdout
    )["scenarios"]
    print("| MSE × 1000 | Seconds |", " | ".join(scenarios), "|")
    for at, model in enumerate(models):
        seconds = json.loads((model / "card.json").read_text())["training"]["cpu_seconds"]
        print(
            f"| {model.name} | {seconds} |",
            " | ".join(f"{1e3 * found['mse'][at]:.2f}" for found in scenarios.values()),
            "|",
        )
