"""Checks expectations across the points of a sweep, for both `swarm sweep` and pytest."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from swarm.results.result import Result
from swarm.scenario.expectations import Expectation, Summary
from swarm.scenario.grid import SweepPoint


class ExpectationChecker:
    def __init__(self, points: Sequence[SweepPoint]) -> None:
        self._points_by_identity = {point.get_identity(): point for point in points}
        self.seed_groups: defaultdict[tuple[object, ...], list[SweepPoint]] = defaultdict(list)
        """The groups of points that differ only in their seed."""
        for point in points:
            self.get_seed_group(point).append(point)

    def get_seed_group(self, point: SweepPoint, case: str | None = None) -> list[SweepPoint]:
        """Return the points that equal `point` except for the seed, in `case` or else in its own case."""
        return self.seed_groups[point.get_identity(case, include_seed=False)]

    def is_checked_at(self, expectation: Expectation, point: SweepPoint) -> bool:
        """A mean is checked once, at the first point of its seed group."""
        return not expectation.is_mean or self.get_seed_group(point)[0] is point

    def find_failure(
        self, expectation: Expectation, point: SweepPoint, get_result: Callable[[SweepPoint], Result | None]
    ) -> str | None:
        """Return why `expectation` fails at `point`, or None. Without a result, a point's fields are null."""

        def get_summary(other_point: SweepPoint) -> Summary:
            return other_result.summary if (other_result := get_result(other_point)) else {}

        def list_related_summaries(case: str | None, all_seeds: bool) -> list[Summary]:
            if all_seeds:
                return list(map(get_summary, self.get_seed_group(point, case)))
            return [get_summary(self._points_by_identity[point.get_identity(case)])]

        result = get_result(point)
        read_column = result.read_round_column if result else lambda _: ()
        return expectation.find_failure(get_summary(point), read_column, list_related_summaries)
