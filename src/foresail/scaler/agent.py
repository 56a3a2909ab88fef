"""The node agent: Docker tells of its own node's containers only, so one runs on each."""

from http import HTTPStatus

from pydantic import TypeAdapter, ValidationError

from foresail.scaler.monitor.containers import Node
from foresail.scaler.web import Reply, Request

PATH = "/api/v1/containers"


class Agent:
    def __init__(self, node: Node) -> None:
        self._node, self._ids = node, TypeAdapter(list[str])

    def __call__(self, request: Request) -> Reply:
        if request.path != PATH:
            return HTTPStatus.NOT_FOUND, {"error": "no such path"}
        try:
            containers = self._ids.validate_json(request.body)
        except ValidationError:
            return HTTPStatus.BAD_REQUEST, {"error": "the body is a list of container ids"}
        return HTTPStatus.OK, self._node.read(containers)
