import pytest

from foresail.scaler.execute.lease import Lease


class Shared:
    """The record, and a timer."""

    text, now_s = None, 0

    def read(self):
        return self.text

    def swap(self, old, new):
        if swapped := self.text == old:
            self.text = new
        return swapped

    def lease(self, place):
        return Lease(self, place, lambda: self.now_s)

    def after(self, seconds, *leases):
        self.now_s += seconds
        return [lease.hold() for lease in leases]


@pytest.fixture
def shared():
    return Shared()


def test_it_passes_on_only_after_the_holder_has_been_silent(shared):
    first, second = shared.lease("a"), shared.lease("b")
    assert all(shared.after(5, first, second) == [True, False] for _ in range(20))
    assert [shared.after(5, second) for _ in range(3)] == [[False], [False], [True]]
    assert not first.hold(renew=True)


def test_a_released_one_passes_on_at_once(shared):
    first, second = shared.lease("a"), shared.lease("b")
    shared.after(0, first, second)
    second.release()
    assert shared.text
    first.release()
    assert second.hold(renew=True)


def test_a_restart_resumes_and_two_in_one_place_do_not_take_turns(shared):
    old, new = shared.lease("a"), shared.lease("a")
    assert shared.after(0, old, new) == [True, True]
    assert not old.hold(renew=True)
    assert all(shared.after(5, old, new) == [False, True] for _ in range(20))
