"""Quick versions in a real registry, for tests that are not about training."""

import tempfile
from pathlib import Path

import numpy as np

from foresail import modelfile
from foresail.core.forecast import NO_MODEL, Model
from foresail.core.forecast.grid import HORIZONS, PRIOR
from support import MONDAY, daily


def model_files(model=NO_MODEL, seed=None):
    seed = seed or daily(1, start_s=MONDAY - 86400)
    return modelfile.dump(modelfile.Bundle(model, seed, "UTC", seed.start_s))


def absurd_model(rise):
    """An ARIMA that always expects this many typical moves."""
    return Model("arima", {"response": np.zeros((HORIZONS[-1], 4)), "residuals": PRIOR * 0 + rise})


def add_version(registered, files=None):
    client = registered.client
    if not client.search_registered_models(f"name = '{registered.name}'"):
        client.create_registered_model(registered.name)
    run = client.create_run("0").info
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (files or model_files()).items():
            Path(folder, name).write_bytes(content)
        client.log_artifacts(run.run_id, folder, f"model/{modelfile.FOLDER}")
    source = f"{run.artifact_uri}/model"
    return client.create_model_version(registered.name, source, run.run_id).version
