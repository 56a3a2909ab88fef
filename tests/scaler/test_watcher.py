"""The scaler's side of a real MLflow server."""

import json

import pytest

from foresail import modelfile
from foresail.demo.processes import free_port
from support import daily
from support.models import absurd_model, add_version, model_files
from support.world import World


def deploy(registered, files=None):
    version = add_version(registered, files)
    registered.client.set_registered_model_alias(registered.name, "production", version)


def test_it_follows_the_alias_without_a_restart(config, registered):
    world = World(config)
    assert "has no production version" in world.check_registry()
    add_version(registered)
    assert "has no production version" in world.check_registry()
    for expected in ("no model, version 2", "no model, version 3"):
        deploy(registered)
        assert world.check_registry() is None
        assert world.run(2, rps=10).outlook.model == expected


def test_a_restart_needs_no_registry(config, configure, registered):
    deploy(registered)
    World(config).check_registry()
    world = World(configure(registry=f"http://127.0.0.1:{free_port()}"))
    assert "MLflow does not answer" in world.check_registry()
    assert world.run(2, rps=10).outlook.model == "no model, version 1"


def test_the_model_seeds_an_empty_journal(config, registered):
    world = World(config)
    assert world.run(2, rps=50).reason == "unknown_demand"
    deploy(registered)
    world.check_registry()
    assert world.run(2, rps=50).outlook.forecast_rps == pytest.approx(50, rel=0.1)


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        (model_files() | {modelfile.ARRAYS: b"torn"}, "checksum"),
        (model_files() | {modelfile.MANIFEST: json.dumps({"format": 2}).encode()}, "format 2"),
        (model_files(seed=daily(1, step_s=30)), "step of 30 s"),
        (model_files(absurd_model(1e6)), "absurd"),
        (model_files(absurd_model(-1e6)), "absurd"),
        ({"other.txt": b""}, "when asked for model.json"),
    ],
)
def test_a_bad_version_leaves_the_last_good_one_serving(config, registered, files, complaint):
    deploy(registered)
    world = World(config)
    world.check_registry()
    deploy(registered, files)
    assert complaint in world.check_registry()
    assert world.run(2, rps=10).outlook.model == "no model, version 1"
