"""Promotion, rollback and pins, in a real MLflow server."""

import pytest

from foresail.errors import ForesailError
from support import daily, foresail
from support.models import add_version, model_files


@pytest.fixture
def model(registered):
    """The pipeline promoted version 1 and then 2; 3 is the challenger."""
    for _ in range(2):
        registered.place(add_version(registered), "pipeline")
    registered.nominate(add_version(registered))
    return registered


def move_in_the_ui(model, version):
    model.client.set_registered_model_alias(model.name, "production", version)


def state(model):
    standing = model.standing()
    return standing.production, standing.previous, standing.pinned


def test_a_rollback_pins_until_the_challenger_is_promoted(model, tmp_path):
    assert state(model) == ("2", "1", False)
    assert "pinned" in foresail("rollback", "web", cwd=tmp_path).stdout
    assert state(model) == ("1", "2", True)
    assert foresail("promote", "web", 3, cwd=tmp_path).returncode == 0
    assert state(model) == ("3", "1", False)
    assert model.standing().challenger is None


def test_a_move_in_the_ui_pins_and_can_be_rolled_back(model):
    move_in_the_ui(model, "1")
    assert model.standing().pinned
    model.rollback()
    assert state(model)[:2] == ("2", "1")


def test_accepting_the_challenger_in_the_ui_lifts_the_pin_for_good(model):
    model.rollback()
    move_in_the_ui(model, "3")
    model.nominate(add_version(model))
    assert state(model) == ("3", "1", False)


def test_a_rollback_pins_even_onto_the_challenger(model):
    move_in_the_ui(model, "3")
    model.rollback()
    model.rollback()
    assert state(model) == ("3", "2", True)


def test_deleting_the_bad_version_does_not_block_the_rollback(model):
    model.client.delete_model_version(model.name, "2")
    model.rollback()
    assert model.standing().production == "1"


def test_removing_the_alias_pins_too(model):
    model.client.delete_registered_model_alias(model.name, "production")
    assert model.standing().pinned


def test_only_a_version_that_can_serve_is_promoted(model):
    other_step = add_version(model, model_files(seed=daily(1, step_s=30)))
    foreign = add_version(model, {"other.txt": b""})
    for version, why in (
        ("99", "no version 99"),
        (other_step, "30 s"),
        (foreign, "not a Foresail"),
    ):
        with pytest.raises(ForesailError, match=why):
            model.promote(version)
    assert state(model) == ("2", "1", False)


def test_there_may_be_nothing_to_roll_back_to(registered):
    with pytest.raises(ForesailError, match="no previous version"):
        registered.rollback()
