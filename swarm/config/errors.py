"""Errors in a scenario. Each names the offending key and suggests a correction."""

import difflib
from collections.abc import Iterable

from swarm.config.terminal import escape_control_characters

_MAX_LISTED_CHOICES = 40


class ScenarioError(ValueError):
    """Invalid input. `key` is a key path, such as `attacks.0.scale`. The loader sets `source`."""

    def __init__(self, key: str, message: str, source: str = "") -> None:
        super().__init__(key, message, source)
        self.key, self.message, self.source = key, message, source

    def __str__(self) -> str:
        parts = self.source, self.key, self.message.replace("\n", " ")
        return escape_control_characters(": ".join(filter(None, parts)))


class UnusedKeyError(ScenarioError):
    """A key that has no effect. The loader ignores it if it has an effect in another run of the file."""


def format_suggestion(invalid_value: object, choices: Iterable[str]) -> str:
    """Return a hint that names the choice closest to `invalid_value` or, if none is close, all `choices`."""
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    if matches := difflib.get_close_matches(str(invalid_value).lower(), choices_by_lowercase, n=1):
        return f"did you mean {choices_by_lowercase[matches[0]]!r}?"
    if not choices_by_lowercase:
        return "remove it"
    names = list(choices_by_lowercase.values())
    ellipsis = ", ..." if len(names) > _MAX_LISTED_CHOICES else ""
    return f"choose from {', '.join(names[:_MAX_LISTED_CHOICES])}{ellipsis}"
