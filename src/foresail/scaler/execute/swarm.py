"""A replicated Docker Swarm service."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import docker
from docker.context.config import get_current_context_name
from docker.errors import APIError, DockerException, NotFound

from foresail.errors import ForesailError
from foresail.scaler.execute import Deployment

TIMEOUT_S = 5
# Scaling would resume a paused rollout, so those count too.
ROLLING_OUT = {"updating", "paused", "rollback_started", "rollback_paused"}


class SwarmTarget:
    def __init__(self, service: str) -> None:
        self._name = service

    @cached_property
    def _api(self) -> docker.APIClient:
        # The SDK would fall back to the local engine, which may be another cluster.
        context = os.getenv("DOCKER_CONTEXT") or get_current_context_name()
        if not os.getenv("DOCKER_HOST") and docker.ContextAPI.get_context(context) is None:
            raise ForesailError(f"The Docker context is {context}, which does not exist.")
        return docker.from_env(timeout=TIMEOUT_S).api

    def observe(self) -> Deployment:
        with self._explained():
            return _deployment(self._inspect())

    def scale(self, seen: Deployment, count: int) -> None:
        with self._explained():
            service = self._inspect()
            # Even a write that changes nothing makes Swarm forget its rollback target.
            if _deployment(service) != seen or count == seen.replicas:
                return
            service["Spec"]["Mode"]["Replicated"]["Replicas"] = count
            # The spec goes back exactly as it came, as the CLI sends it. The SDK's own calls add
            # defaults, which replaces running tasks, and overwrite the registry credentials.
            reply = self._api.post(
                f"{self._api.base_url}/v{self._api.api_version}/services/{service['ID']}/update",
                params={"version": service["Version"]["Index"]},
                json=service["Spec"],
                timeout=TIMEOUT_S,
            )
        if not reply.ok and "update out of sequence" not in reply.text:
            raise ForesailError(f"Swarm refused to scale {self._name}: {reply.text.strip()}")

    def _inspect(self) -> Any:
        service = self._api.inspect_service(self._name)  # type: ignore[no-untyped-call]
        # Docker also answers to the start of an id, and "db" or "cafe" can be one.
        if service["Spec"]["Name"] != self._name:
            raise NotFound(self._name)
        if "Replicated" not in service["Spec"]["Mode"]:
            raise ForesailError(f"{self._name} is a global service or a job, so it has no count.")
        return service

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except NotFound:
            raise ForesailError(f"The Swarm has no service named {self._name}.") from None
        except APIError as error:
            raise ForesailError(f"Docker refused: {error.explanation}") from None
        except (DockerException, OSError) as error:
            raise ForesailError(f"Docker does not answer: {error}") from None


def _deployment(service: Any) -> Deployment:
    return Deployment(
        replicas=service["Spec"]["Mode"]["Replicated"]["Replicas"],
        rolling_out=service.get("UpdateStatus", {}).get("State") in ROLLING_OUT,
    )
