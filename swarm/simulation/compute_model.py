"""The simulated duration of the nodes' training, which faults can extend or interrupt."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import simpy

from swarm.protocols.base import TrainRequest


@dataclass(frozen=True, eq=False)
class _TrainingInterval:
    """A period of training at constant speed. A change of speed replaces it with a new interval."""

    request: TrainRequest
    end_us: int


class ComputeModel:
    def __init__(
        self,
        env: simpy.Environment,
        training_us: Mapping[int, int],
        on_training_end: Callable[[int, TrainRequest], None],
    ) -> None:
        self._env, self._training_us, self._on_training_end = env, training_us, on_training_end
        self._intervals: dict[int, _TrainingInterval] = {}
        self._slowdown_factors: defaultdict[int, list[float]] = defaultdict(list)

    def get_active_intervals(self) -> set[object]:
        return set(self._intervals.values())

    def start_training(self, node_id: int, request: TrainRequest) -> None:
        slowdown_factor = math.prod(self._slowdown_factors.get(node_id, ()))
        self._schedule_interval(node_id, request, self._training_us[node_id] * slowdown_factor)

    def cancel_training(self, node_id: int) -> TrainRequest | None:
        """Cancel the node's training, and return its request, or None if the node was idle."""
        interval = self._intervals.pop(node_id, None)
        return interval.request if interval else None

    def apply_slowdown(self, node_id: int, factor: float) -> Callable[[], None]:
        """Multiply the node's training time by `factor`, and return a function that reverts that."""

        def revert_slowdown() -> None:
            self._slowdown_factors[node_id].remove(factor)
            self._scale_remaining_time(node_id, 1 / factor)

        self._slowdown_factors[node_id].append(factor)
        self._scale_remaining_time(node_id, factor)
        return revert_slowdown

    def _scale_remaining_time(self, node_id: int, factor: float) -> None:
        if interval := self._intervals.get(node_id):
            self._schedule_interval(node_id, interval.request, (interval.end_us - self._env.now) * factor)

    def _schedule_interval(self, node_id: int, request: TrainRequest, duration_us: float) -> None:
        def finish_interval(_: object) -> None:
            if self._intervals.get(node_id) is interval:
                del self._intervals[node_id]
                self._on_training_end(node_id, request)

        interval = self._intervals[node_id] = _TrainingInterval(
            request, int(self._env.now) + round(duration_us)
        )
        self._env.timeout(round(duration_us)).callbacks.append(finish_interval)
