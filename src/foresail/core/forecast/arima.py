from collections.abc import Mapping

import numpy as np

from foresail.core.forecast.features import Features
from foresail.core.series import Floats


def predict(arrays: Mapping[str, Floats], seen: Features) -> Floats:
    change = np.diff(seen.window)[:, :-5:-1] @ arrays["ar"]
    return change[:, None, None] + arrays["residuals"]
