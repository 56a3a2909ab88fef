"""The pipeline's side of MLflow."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from foresail.config import Config
from foresail.errors import ForesailError
from foresail.pipeline.registry.aliases import RegisteredModel


@contextmanager
def open_model(config: Config, service: str) -> Iterator[RegisteredModel]:
    step_s = config.service(service).settings.step_s
    if config.registry is None:
        raise ForesailError("The config names no `registry`, and models need MLflow to live in.")
    url = str(config.registry).rstrip("/")
    try:
        yield RegisteredModel(MlflowClient(url, url), config.model_name(service), step_s)
    except MlflowException as error:
        dead = "Connection refused" in error.message or "NameResolutionError" in error.message
        problem = "does not answer." if dead else f"failed: {error.message}"
        raise ForesailError(f"MLflow at {url} {problem}") from None
