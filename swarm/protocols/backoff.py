"""Delays for operations that are retried indefinitely."""


class Backoff:
    """Each delay is `base_delay_us` or a sixteenth of the sum of the earlier delays, whichever is longer.

    An outage of any length thus costs few retries, and little extra delay after it ends.
    """

    __slots__ = ("_base_delay_us", "_elapsed_us")

    def __init__(self, base_delay_us: int) -> None:
        self._base_delay_us, self._elapsed_us = base_delay_us, 0

    def draw_delay_us(self) -> int:
        """Return the delay before the next retry, and count it as elapsed."""
        delay_us = max(self._base_delay_us, self._elapsed_us // 16)
        self._elapsed_us += delay_us
        return delay_us
