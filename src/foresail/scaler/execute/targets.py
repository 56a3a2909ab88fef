"""From a config's `target` to the objects that reach it."""

from foresail import config
from foresail.scaler.engine import Engine
from foresail.scaler.execute import Target
from foresail.scaler.execute.compose import ComposeTarget
from foresail.scaler.execute.compose.record import ContainerRecord
from foresail.scaler.execute.lease import Record
from foresail.scaler.execute.swarm import SwarmTarget
from foresail.scaler.execute.swarm.record import ConfigRecord


def open_target(target: config.Target) -> tuple[Target, Record | None]:
    engine = Engine()
    if target.swarm:
        return SwarmTarget(engine, target.swarm.service), ConfigRecord(engine, target.swarm.service)
    assert target.docker
    names = target.docker.project, target.docker.service
    return ComposeTarget(engine, *names), ContainerRecord(engine, *names)
