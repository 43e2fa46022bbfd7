"""Converts an exception inside a plug-in into a `ScenarioError` at the key that selects the plug-in."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from swarm.config.errors import ScenarioError
from swarm.config.plugins import Plugin


@contextmanager
def wrap_plugin_errors(
    key: str,
    plugin: Plugin,
    propagated_types: tuple[type[Exception], ...] = (),
) -> Iterator[None]:
    """Raise any exception as a `ScenarioError` at `key`, unless it is one of `propagated_types`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (ScenarioError, *propagated_types)):
            raise
        code = getattr(plugin.target, "__code__", None)
        filename = getattr(code, "co_filename", plugin.reference.rpartition(":")[0])
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == filename]
        has_location = line_numbers and not plugin.is_builtin
        location = f" at line {line_numbers[-1]} of {filename}" if has_location else ""
        type_prefix = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
        raise ScenarioError(key, f"{plugin.name} failed{location}: {type_prefix}{error}") from error
