"""Reads and modifies a raw scenario by key path, as in `--set attacks.0.scale=10`."""

import json
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from swarm.config.base import join_key_path
from swarm.config.errors import ScenarioError

_MAX_DEPTH = 32


def parse_assignment(text: str) -> tuple[str, Any]:
    """Return the key and value of KEY=VALUE. A value that is not valid TOML is a bare string."""
    key, separator, value = (part.strip() for part in text.partition("="))
    if not (key and separator):
        raise ScenarioError("--set", f"cannot be {text!r}; write KEY=VALUE, such as network.latency=80ms")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError, RecursionError:
        return key, value


def format_toml_value(value: Any) -> str:
    """Return `value` as inline TOML, which `--set` accepts."""
    if isinstance(value, dict):
        pairs = (f"{format_toml_value(key)} = {format_toml_value(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(format_toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False)


def to_toml_value(value: Any, depth: int = 0) -> Any:
    """Return a deep copy of `value` in which tuples, ranges, paths and NumPy values have TOML's types."""
    if depth > _MAX_DEPTH:
        raise ScenarioError("", f"is nested more than {_MAX_DEPTH} deep; flatten it")
    if isinstance(value, Mapping):
        return {str(key): to_toml_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_toml_value(item, depth + 1) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return str(value) if isinstance(value, PurePath) else value


def set_key(raw_config: dict[str, Any], key_path: str, value: Any) -> None:
    """Set `key_path` in place. A `value` of None removes the key; other list items keep their indices."""
    parts = _split_key_path(key_path)
    container: Any = raw_config
    for depth, part in enumerate(parts):
        subscript = _resolve_subscript(container, part, join_key_path(*parts[:depth]), key_path)
        if depth < len(parts) - 1:
            if isinstance(container, dict):
                container.setdefault(subscript, [] if parts[depth + 1].isdecimal() else {})
            container = container[subscript]
        elif value is None and isinstance(container, dict):
            container.pop(subscript, None)
        else:
            container[subscript] = to_toml_value(value)


def has_key(raw_config: object, key_path: str) -> bool:
    """Return whether `raw_config` has a value at `key_path`, ignoring letter case."""
    value = raw_config
    for part in _split_key_path(key_path.lower()):
        if isinstance(value, list):
            value = dict(enumerate(value))
        if not isinstance(value, dict):
            return False
        value = next((item for key, item in value.items() if str(key).lower() == part), None)
    return value is not None


def has_key_prefix(key_path: str, prefixes: Iterable[str]) -> bool:
    """Return whether `key_path` is one of `prefixes` or is nested in one, ignoring letter case."""
    return f"{key_path.lower()}.".startswith(tuple(f"{prefix.lower()}." for prefix in prefixes))


def flatten_keys(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each key path and value. TOML parses an unquoted dotted key as nested tables."""
    for key, value in table.items():
        if isinstance(value, dict) and value and "." not in key:
            yield from flatten_keys(value, join_key_path(prefix, key))
        else:
            yield join_key_path(prefix, key), value


def _split_key_path(key_path: str) -> list[str]:
    parts = [part.strip().strip('"') for part in key_path.split(".")]
    has_dotted_keys = parts[0].lower() in ("expect", "sweep") and len(parts) > 1
    return [parts[0], ".".join(parts[1:])] if has_dotted_keys else parts


def _resolve_subscript(container: object, part: str, parent_path: str, key_path: str) -> str | int:
    """Return the key or index that `part` names. The index after a list's last item appends a table."""
    if isinstance(container, dict):
        return next((key for key in container if key.lower() == part.lower()), part)
    if not isinstance(container, list):
        message = f"{parent_path} is a single value, not a table; set {parent_path} itself"
        raise ScenarioError(key_path, message)
    if not (part.isdecimal() and int(part) <= len(container)):
        hint = f"name an item by index, as in {parent_path}.0"
        raise ScenarioError(key_path, f"{parent_path} is a list of {len(container)}; {hint}")
    if int(part) == len(container):
        container.append({})
    return int(part)
