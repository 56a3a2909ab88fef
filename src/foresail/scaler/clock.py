"""The time of day, without the small jumps that would pass for a change in the request rate."""

import time


class SteadyClock:
    def __init__(self, tolerance_s: float) -> None:
        """A jump beyond `tolerance_s` is followed, and the meter drops the interval that has it."""
        self._tolerance_s = tolerance_s
        self._offset_s = time.time() - time.monotonic()

    def __call__(self) -> float:
        steady_s = time.monotonic()
        offset_s = time.time() - steady_s
        if abs(offset_s - self._offset_s) > self._tolerance_s:
            self._offset_s = offset_s
        return steady_s + self._offset_s
