"""No model: headroom from how much demand has lately moved."""

from collections.abc import Mapping

from foresail.core.forecast.features import Features
from foresail.core.forecast.grid import PRIOR
from foresail.core.series import Floats


def rises(arrays: Mapping[str, Floats], seen: Features) -> Floats:
    # Part of the headroom follows the level, as calm traffic can still jump.
    headroom = (0.7 + 0.012 * seen.last / seen.scale)[..., None] * PRIOR
    # Halfway to the mean of four steps, so that noise does not start and stop replicas.
    smoothing = (seen.recent.levels[:, 1:2] - seen.last) / seen.scale / 2
    expected: Floats = headroom + smoothing[..., None]
    expected[:, 0, 0] = 0  # the median for the next step is the last value
    return expected


def points(arrays: Mapping[str, Floats], seen: Features, horizon: int) -> tuple[Floats, Floats]:
    return seen.last[:, 0], seen.last[:, 0]
