"""The [expect] table: assertions on the results of a run.

accuracy = ">= 0.9"                      a field of the summary
"accuracy[10..20]" = ">= 0.8"            a column of rounds.csv, in each of those rounds
"mean(accuracy)" = ">= 0.9"              the mean over a sweep's seeds
attack_success = "< 0.5 * case(plain)"   relative to the same field in another case
"""

import operator
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from swarm.config.base import join_key_path, normalize_keys
from swarm.config.errors import ScenarioError, UnusedKeyError, format_suggestion
from swarm.config.unused_keys import report_unused_key
from swarm.scenario.metric_specs import MEMBERSHIP_METRICS, ROUND_METRICS, SUMMARY_METRICS, MetricSpecs
from swarm.scenario.overrides import flatten_keys

Summary = Mapping[str, Any]
SummaryLookup = Callable[[str | None, bool], Sequence[Summary]]
"""Takes a case (None for the run's own) and whether to include all seeds. Returns those runs' summaries."""

_OPERATORS = {
    "<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, ">": operator.gt, "=": operator.eq,
}  # fmt: skip
_STATUSES = ("finished", "stalled")
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_KEY = re.compile(r"mean\( *(?P<mean>[\w.-]+) *\)|(?P<field>[\w.-]+)(?: *\[(?P<rounds>[\d. ]+)\])?")
_CASE_REFERENCE = re.compile(
    rf"(?:(?P<factor>{_NUMBER}) *\* *)?case\((?P<case>.+)\) *(?:(?P<sign>[-+]) *(?P<offset>{_NUMBER}))?"
)


@dataclass(frozen=True)
class Condition:
    operator: str
    value: float | str
    """With a `case`, the offset that is added to `factor` times that case's metric."""
    case: str | None = None
    factor: float = 1

    def is_satisfied(self, actual: Any, bound: Any) -> bool:
        """A null on either side fails every comparison."""
        return None not in (actual, bound) and bool(_OPERATORS[self.operator](actual, bound))

    def format_bound(self, bound: object) -> str:
        return f"{self.operator} {_format_value(bound)}" + (f" (from case {self.case})" if self.case else "")


@dataclass(frozen=True)
class Expectation:
    key: str
    field: str
    raw_value: Any
    conditions: tuple[Condition, ...]
    round_range: tuple[int, int | None] | None = None
    """The first and last round, inclusive. A last round of None means the end of the run."""
    is_mean: bool = False
    is_implicit: bool = False

    @property
    def cases(self) -> list[str]:
        return [condition.case for condition in self.conditions if condition.case]

    @property
    def spans_runs(self) -> bool:
        return self.is_mean or bool(self.cases)

    def find_failure(
        self,
        summary: Summary,
        read_column: Callable[[str], Sequence[float | None]] = lambda _: (),
        get_summaries: SummaryLookup = lambda *_: (),
    ) -> str | None:
        """Return a message with the expected and actual values, or None if the expectation holds.

        `read_column` returns a column of rounds.csv.
        """
        bounds = [(condition, self._compute_bound(condition, get_summaries)) for condition in self.conditions]
        actuals_by_location: dict[str, Any]
        if self.round_range:
            values_by_round = dict(enumerate(read_column(self.field), start=1))
            first_round, last_round = self.round_range
            last_round = last_round or max(first_round, len(values_by_round))
            actuals_by_location = {
                f" in round {round_number}": values_by_round.get(round_number)
                for round_number in range(first_round, last_round + 1)
            }
        else:
            summaries = get_summaries(None, True) if self.is_mean else [summary]
            actuals_by_location = {"": self._compute_metric(summaries)}
        for location, actual in actuals_by_location.items():
            if not all(condition.is_satisfied(actual, bound) for condition, bound in bounds):
                expected = " and ".join(condition.format_bound(bound) for condition, bound in bounds)
                message = f"expected {self.key} {expected}, got {_format_value(actual)}{location}"
                stall_reason = summary.get("stall_reason") if self.field == "status" else None
                return f"{message}. {stall_reason}" if stall_reason else message
        return None

    def _compute_bound(self, condition: Condition, get_summaries: SummaryLookup) -> Any:
        if condition.case is None:
            return condition.value
        case_value = self._compute_metric(get_summaries(condition.case, self.is_mean))
        if case_value is None or isinstance(case_value, str):
            return case_value
        return condition.factor * case_value + condition.value

    def _compute_metric(self, summaries: Sequence[Summary]) -> Any:
        values: list[Any] = [dict(flatten_keys(summary)).get(self.field) for summary in summaries]
        if not values or None in values:
            return None
        return statistics.mean(values) if self.is_mean else values[0]


_RUN_FINISHES = Expectation("status", "status", "finished", (Condition("==", "finished"),), is_implicit=True)


def parse_expectations(raw_config: object, round_count: int | None = None) -> tuple[Expectation, ...]:
    """Return the expectations in `raw_config`, after an implicit `status = "finished"` if it has none."""
    flat_config = dict(flatten_keys(normalize_keys(raw_config, (), "expect")))
    raw_values = normalize_keys(flat_config, SUMMARY_METRICS, "expect")
    expectations = [] if "status" in raw_values else [_RUN_FINISHES]
    for expectation in [_parse_expectation(key, raw_value) for key, raw_value in raw_values.items()]:
        if round_count and max(filter(None, expectation.round_range or (1,))) > round_count:
            message = f"reaches past the last round, {round_count}; shorten it"
            report_unused_key(UnusedKeyError(join_key_path("expect", expectation.key), message))
        else:
            expectations.append(expectation)
    return tuple(expectations)


def discard_unmatched_expectations(
    expectations: Sequence[Expectation], attack_names: Sequence[str]
) -> tuple[Expectation, ...]:
    """Report the expectations on a membership attack that is not in `attack_names`, and return the rest."""
    matched_expectations = []
    for expectation in expectations:
        field = expectation.field
        if field.startswith("membership.") and (name := field.split(".")[1]) not in attack_names:
            hint = (
                format_suggestion(name, attack_names) if attack_names else 'add one, with kind = "membership"'
            )
            message = f"no membership attack is named {name!r}; {hint}"
            report_unused_key(UnusedKeyError(join_key_path("expect", expectation.key), message))
        else:
            matched_expectations.append(expectation)
    return tuple(matched_expectations)


def _format_value(value: object) -> str:
    return "null" if value is None else str(value)


def _parse_expectation(key: str, raw_value: object) -> Expectation:
    key_path, match = join_key_path("expect", key), _KEY.fullmatch(key.strip().lower())
    if not match:
        raise ScenarioError(
            key_path, 'write a field such as accuracy, "accuracy[10..20]" or "mean(accuracy)"'
        )
    field, is_mean = match["mean"] or match["field"], bool(match["mean"])
    specs = _get_expectable_specs(field, is_per_round=bool(match["rounds"]))
    if field not in specs or (is_mean and specs[field].is_text):
        noun = "per-round metric" if match["rounds"] else "number" if is_mean else "field"
        hint = format_suggestion(field, set(specs) - {field})
        raise ScenarioError(key_path, f"the results have no such {noun}; {hint}")
    raw_conditions = raw_value if isinstance(raw_value, list) and raw_value else [raw_value]
    conditions = tuple(
        _parse_condition(raw_condition, field, specs[field].is_text, key_path)
        for raw_condition in raw_conditions
    )
    round_range = _parse_round_range(match["rounds"], key_path) if match["rounds"] else None
    if round_range and any(condition.case for condition in conditions):
        message = "only a field of the summary can be compared with a case; remove the round range"
        raise ScenarioError(key_path, message)
    return Expectation(key, field, raw_value, conditions, round_range, is_mean)


def _get_expectable_specs(field: str, is_per_round: bool) -> MetricSpecs:
    """Return the specifications among which `field` is looked up, by key path."""
    if is_per_round:
        return {name: spec for name, spec in ROUND_METRICS.items() if spec.is_expectable}
    if field.startswith("membership."):
        attack_name = field.split(".")[1]
        return {f"membership.{attack_name}.{name}": spec for name, spec in MEMBERSHIP_METRICS.items()}
    return SUMMARY_METRICS


def _parse_round_range(text: str, key_path: str) -> tuple[int, int | None]:
    if match := re.fullmatch(r"([1-9]\d{0,8})?(\.\.)?([1-9]\d{0,8})?", text.replace(" ", "")):
        first_round = int(match[1] or 1)
        last_round = (int(match[3]) if match[3] else None) if match[2] else first_round
        if any(match.groups()) and first_round <= (last_round or first_round):
            return first_round, last_round
    raise ScenarioError(key_path, "write rounds, counted from 1, as [5], [5..9], [5..] or [..]")


def _parse_condition(raw_condition: object, field: str, is_text: bool, key_path: str) -> Condition:
    text = str(int(raw_condition) if isinstance(raw_condition, bool) else raw_condition).strip()
    symbol = next((symbol for symbol in _OPERATORS if text.startswith(symbol)), "")
    symbol, operand = symbol or "==", text.removeprefix(symbol).strip()
    reference = _CASE_REFERENCE.fullmatch(operand)
    if is_text:
        if symbol[0] in "<>" or (reference and (reference["factor"] or reference["offset"])):
            message = "is text, which can only be equal or not; give the value, or use !="
            raise ScenarioError(key_path, message)
        if field == "status" and not reference and operand.lower() not in _STATUSES:
            hint = format_suggestion(operand, _STATUSES)
            raise ScenarioError(key_path, f"cannot be {raw_condition!r}; {hint}")
    if reference:
        offset = float(reference["sign"] + reference["offset"]) if reference["offset"] else 0
        return Condition(symbol, offset, reference["case"].strip(), float(reference["factor"] or 1))
    if is_text:
        return Condition(symbol, operand.lower())
    if not re.fullmatch(rf"[-+]?{_NUMBER}", operand):
        hint = 'give a number, a comparison such as ">= 0.9" or "> case(NAME)", or a list of those'
        raise ScenarioError(key_path, f"cannot be {raw_condition!r:.80}; {hint}")
    return Condition(symbol, int(operand) if operand.isdigit() and len(operand) < 20 else float(operand))
