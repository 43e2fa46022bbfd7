"""Formatting of numbers, round ranges and swept values."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from swarm.scenario.metric_specs import Unit, find_summary_spec

_MAX_RANGES = 8
_TABLE_PATTERN = re.compile(r"([^()]+)\((\w+=.*)\)", re.DOTALL)


def get_attack_name(metric: str) -> str:
    """Return the NAME of `membership.NAME.METRIC`, or an empty string for any other `metric`."""
    prefix, _, suffix = metric.partition(".")
    return suffix.rpartition(".")[0] if prefix == "membership" else ""


def get_unit(metric: str) -> Unit:
    """Return the unit of the summary field `metric`, or `number` if it has no specification."""
    spec = find_summary_spec(metric)
    return spec.unit if spec else "number"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_round_ranges(ranges: Sequence[Sequence[int]]) -> str:
    """Return inclusive `[first, last]` ranges as text, such as `rounds 3, 7 to 9`."""
    if not ranges:
        return "no round"
    parts = [str(first) if first == last else f"{first} to {last}" for first, last in ranges[:_MAX_RANGES]]
    if len(ranges) > _MAX_RANGES:
        parts[-1] += f" and {sum(last - first + 1 for first, last in ranges[_MAX_RANGES:]):,} more"
    return f"{'round' if ranges[0][0] == ranges[-1][1] else 'rounds'} {', '.join(parts)}"


def describe_defense_steps(summary: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each step, with the rounds in which it acted. Earlier releases recorded none."""
    steps = summary.get("defense_steps", [])
    return [f"{step['kind']} acted in {format_round_ranges(step['active_rounds'])}." for step in steps]


def is_accuracy_skewed(accuracy: float | None, balanced_accuracy: float | None) -> bool:
    """Return whether class imbalance moves `accuracy` by a percentage point or more."""
    return (
        accuracy is not None and balanced_accuracy is not None and abs(accuracy - balanced_accuracy) >= 0.01
    )


def format_percent(fraction: float) -> str:
    """Return 0.0% only for exactly 0, and 100.0% only for exactly 1."""
    if 0 < fraction < 0.0005:
        return "under 0.1%"
    return "over 99.9%" if 0.9995 <= fraction < 1 else f"{fraction:.1%}"


def format_percentage_points(fraction_difference: float) -> str:
    return f"{100 * fraction_difference:+.1f} points"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def format_seconds(seconds: float) -> str:
    return f"{format_number(seconds)} s"


def format_bytes(byte_count: float) -> str:
    scaled_count = byte_count
    for symbol in ("B", "kB", "MB", "GB"):
        if scaled_count < 999.5:
            return f"{scaled_count:.3g} {symbol}"
        scaled_count /= 1000
    return f"{scaled_count:,.2f} TB"


_FORMATTERS: dict[Unit, Callable[[float], str]] = {
    "fraction": format_percent,
    "fraction_difference": format_percentage_points,
    "seconds": format_seconds,
    "bytes": format_bytes,
}


def format_metric(metric: str, value: float) -> str:
    """Format `value` in the unit of the summary field `metric`."""
    return _FORMATTERS.get(get_unit(metric), format_number)(value)


def format_swept_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


class _TableLabel(NamedTuple):
    """One TOML table in the label of a swept value, such as `krum(assumed_attackers=2)`."""

    kind: str
    settings: list[str]
    """Each is `key=value`."""


def abbreviate_labels(swept_values: Iterable[object]) -> dict[str, str]:
    """Map each string in `swept_values` to a unique abbreviation: `krum(assumed_attackers=2)` to `krum`.

    An abbreviation omits the settings that all labels with the same sequence of kinds have in common.
    """
    tables_by_label = {label: _parse_label(label) for label in swept_values if isinstance(label, str)}
    labels_by_kinds = defaultdict[tuple[str, ...], list[str]](list)
    for label, tables in tables_by_label.items():
        labels_by_kinds[tuple(table.kind for table in tables)].append(label)
    abbreviations: dict[str, str] = {}
    for labels in labels_by_kinds.values():
        common_settings = set.intersection(*(_index_settings(tables_by_label[label]) for label in labels))
        abbreviations |= {label: _format_label(tables_by_label[label], common_settings) for label in labels}
    use_counts = Counter(abbreviations.values())
    return {
        label: abbreviation if use_counts[abbreviation] == 1 else label
        for label, abbreviation in abbreviations.items()
    }


def _parse_label(label: str) -> list[_TableLabel]:
    return [
        _TableLabel(match[1], [setting.strip() for setting in _split_outside_parentheses(match[2], ",")])
        if (match := _TABLE_PATTERN.fullmatch(part))
        else _TableLabel(part, [])
        for part in _split_outside_parentheses(label, "+")
    ]


def _index_settings(tables: list[_TableLabel]) -> set[tuple[int, str]]:
    """Return each setting with the index of its table."""
    return {(index, setting) for index, table in enumerate(tables) for setting in table.settings}


def _format_label(tables: list[_TableLabel], omitted_settings: set[tuple[int, str]]) -> str:
    parts = []
    for index, table in enumerate(tables):
        settings = [setting for setting in table.settings if (index, setting) not in omitted_settings]
        parts.append(f"{table.kind}({', '.join(settings)})" if settings else table.kind)
    return "+".join(parts)


def _split_outside_parentheses(text: str, separator: str) -> list[str]:
    """A setting's value may itself be a table or a list, whose separators are in parentheses."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts
