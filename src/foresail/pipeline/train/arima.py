import warnings

import numpy as np
from statsmodels.tsa.arima.model import ARIMA

from foresail.core.forecast import Model
from foresail.core.forecast.features import QUANTILES, features
from foresail.pipeline.train.candidate import Candidate, future_peaks
from foresail.pipeline.train.split import Split


def fit_arima(split: Split, zone: str) -> Candidate:
    history, rows = split.for_fitting
    rows = rows[-20000:]
    seen = features(history, rows, zone)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ar = ARIMA(np.log1p(history.mean[-10000:]), order=(4, 1, 0)).fit().arparams
    change = np.diff(seen.window)[:, :-5:-1] @ ar
    errors = seen.encode(future_peaks(history, rows)) - change[:, None]
    residuals = np.nanquantile(errors, QUANTILES, axis=0).T
    return Candidate(
        "arima", Model("arima", {"ar": ar, "residuals": residuals}), {"order": "4,1,0"}
    )
