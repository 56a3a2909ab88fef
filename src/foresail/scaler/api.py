"""The scaler's read-only HTTP API."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from http import HTTPStatus

from foresail.scaler.journal import Journal
from foresail.scaler.service import Running
from foresail.scaler.web import Reply, Request

PAGE_STEPS = 2000  # a page is held in memory several times over


class Api:
    def __init__(self, services: Mapping[str, Running], journal: Journal) -> None:
        self._services, self._journal = services, journal

    def __call__(self, request: Request) -> Reply:
        if request.path == "/api/services":
            return HTTPStatus.OK, {name: _latest(each) for name, each in self._services.items()}
        match = re.fullmatch("/api/services/([^/]+)/(steps|vitals)", request.path)
        if not match or match[1] not in self._services:
            return HTTPStatus.NOT_FOUND, {"error": "no such service or path"}
        since = request.query.get("since", "0")
        if not re.fullmatch("-?[0-9]{1,12}", since):
            return HTTPStatus.BAD_REQUEST, {"error": "`since` is in whole seconds since 1970"}
        step_s = self._services[match[1]].loop.settings.step_s
        read = self._journal.steps if match[2] == "steps" else self._journal.vitals
        rows = [_fields(asdict(row)) for row in read(match[1], step_s, int(since), PAGE_STEPS)]
        return HTTPStatus.OK, {"step_s": step_s, match[2]: rows}


def _latest(service: Running) -> dict[str, object] | None:
    if not (decision := service.loop.decision):
        return None
    usage = service.usage.latest
    return _fields(
        {
            **decision.record,
            "ready": len(service.executor.ready()),
            "tasks_seen": usage.seen,
            "cpu": usage.cpu,
            "memory_bytes": usage.memory_bytes,
            "troubles": [job.trouble for job in service.jobs if job.trouble],
        }
    )


def _fields(record: Mapping[str, object]) -> dict[str, object]:
    """JSON has no NaN, so unknown is null."""
    return {
        key: None if isinstance(value, float) and math.isnan(value) else value
        for key, value in record.items()
    }
