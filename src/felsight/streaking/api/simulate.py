"""streaking.simulate"""

from collections.abc import Iterable

from felsight.core.devices import CPU
from felsight.streaking.api.options import InstrumentLike, as_instrument
from felsight.streaking.physics.failures import Scenario
from felsight.streaking.physics.instrument import PAPER
from felsight.streaking.simulation.physical import Noise
from felsight.streaking.simulation.shots import Simulated, joined_shots, simulate_batches


def simulate(
    shots: int,
    noise: Noise | None = Noise(),  # noqa: B008 (frozen)
    *,
    instrument: InstrumentLike = PAPER,
    kicks_ev: tuple[float, float] | None = None,
    failed: Iterable[int] = (),
    seed: int = 0,
    device: str = CPU,
) -> Simulated:
    """Noisy shots with their truth. `noise=None` follows the paper's protocol."""
    failures = Scenario(0, 0, fixed=tuple(failed))
    return joined_shots(simulate_batches(shots, noise, as_instrument(instrument), kicks_ev, failures, seed))
