"""`regimes.py FOLDER [SCALE]`: the paper's training regimes, each for a short time on our network.

SCALE multiplies the steps. A rerun keeps the models that are finished and goes on with the rest.
"""

import sys
from pathlib import Path

from felsight import streaking

REGIMES = ("1tof", "2tof", "3tof", "general", "spec", "1-4", "1-5")
STEPS, BATCH = 300, 64

if __name__ == "__main__":
    folder, scale = Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 1
    folder.mkdir(exist_ok=True)
    models = [folder / regime for regime in REGIMES]
    for model in models:
        if not model.exists():
            streaking.train(
                model, noise="paper", regime=model.name, steps=int(scale * STEPS), batch=BATCH, epochs=1
            )
    result = streaking.evaluate(models, output=folder / "report.html", shots=400, maps=False, overwrite=True)
    print("| MSE × 1000 |", " | ".join(result.summary["scenarios"]), "|")
    for model, errors in zip(models, result["mse"].T, strict=True):
        print(f"| {model.name} |", " | ".join(f"{1e3 * mse:.2f}" for mse in errors), "|")
