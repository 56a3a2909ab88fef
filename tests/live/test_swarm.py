import pytest
from docker.types import ServiceMode, UpdateConfig

from foresail.errors import ForesailError
from foresail.scaler.execute import Deployment
from foresail.scaler.execute.swarm import SwarmTarget
from support import eventually


@pytest.fixture
def target(shop):
    shop.create("spare", ServiceMode("replicated", 2))
    eventually(lambda: len(shop.running("spare")) == 2)
    yield SwarmTarget("spare")
    shop.api.remove_service("spare")


def test_scaling_changes_the_count_and_nothing_else(shop, target):
    spec, tasks = shop.api.inspect_service("spare")["Spec"], shop.running("spare")
    target.scale(target.observe(), 4)
    eventually(lambda: len(shop.running("spare")) == 4)
    assert tasks.items() <= shop.running("spare").items()
    assert shop.api.inspect_service("spare")["Spec"] == spec | {
        "Mode": {"Replicated": {"Replicas": 4}}
    }


def test_an_order_that_changes_nothing_or_is_out_of_date_is_not_written(shop, target):
    target.scale(Deployment(2), 2)
    target.scale(Deployment(7), 5)
    assert "PreviousSpec" not in shop.api.inspect_service("spare")


def test_a_rollout_is_seen(shop, target):
    shop.api.update_service(
        "spare",
        shop.api.inspect_service("spare")["Version"]["Index"],
        task_template={"ForceUpdate": 1},
        update_config=UpdateConfig(parallelism=1, delay=60 * 10**9),
        fetch_current_spec=True,
    )
    eventually(lambda: target.observe() == Deployment(2, rolling_out=True))


def test_only_a_replicated_service_of_that_very_name_is_touched(shop):
    shop.create("everywhere", ServiceMode("global"))
    start_of_an_id = shop.api.inspect_service("shop_web")["ID"][:6]
    for name, why in (
        ("everywhere", "global"),
        ("nope", "no service"),
        (start_of_an_id, "no service"),
    ):
        with pytest.raises(ForesailError, match=why):
            SwarmTarget(name).scale(Deployment(2), 3)
    shop.api.remove_service("everywhere")


def test_an_unknown_context_does_not_fall_back_to_another_engine(shop, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.setenv("DOCKER_CONTEXT", "stagign")
    with pytest.raises(ForesailError, match="stagign, which does not exist"):
        SwarmTarget("shop_web").observe()
