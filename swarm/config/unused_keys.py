"""Collects the scenario keys that have no effect, so that one validation pass finds all of them.

Code that finds such a key calls `report_unused_key` and continues as if the key were absent.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from swarm.config.errors import UnusedKeyError

_collected_errors: ContextVar[list[UnusedKeyError] | None] = ContextVar("unused_key_errors", default=None)


@contextmanager
def collect_unused_keys() -> Iterator[list[UnusedKeyError]]:
    """Yield a list that receives the first error reported for each key, in the order of reporting."""
    errors: list[UnusedKeyError] = []
    token = _collected_errors.set(errors)
    try:
        yield errors
    finally:
        _collected_errors.reset(token)


def report_unused_key(error: UnusedKeyError) -> None:
    """Add `error` to the innermost `collect_unused_keys` list. Raise it if there is none."""
    errors = _collected_errors.get()
    if errors is None:
        raise error
    if all(earlier_error.key != error.key for earlier_error in errors):
        errors.append(error)
