from collections.abc import Mapping

import numpy as np

from foresail.core.forecast.features import HORIZONS, Features
from foresail.core.series import Floats


def predict(arrays: Mapping[str, Floats], seen: Features) -> Floats:
    spread = np.abs(np.diff(seen.window)).mean(axis=1) + 0.02
    return spread[:, None, None] * HORIZONS[:, None] ** 0.4 * np.array([0, 0.8, 1.7, 2.7])
