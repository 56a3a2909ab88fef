"""The heavy half: ingest, validate, train, gate and register."""

import os
from collections.abc import Callable

Say = Callable[[str], None]

# These libraries read their settings when first imported.
for _name, _value in {
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # the default waits four minutes for a dead server
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_NUM_INTRAOP_THREADS": "1",  # the networks are too small to gain, and sums keep one order
}.items():
    os.environ.setdefault(_name, _value)
