"""Starts and ends the scenario's faults."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import simpy

from swarm.network import Network
from swarm.network.network import UndoFault
from swarm.protocols.plugin import FaultState
from swarm.protocols.trace import PhaseStarted, TraceEvent
from swarm.scenario import Scenario
from swarm.scenario.sections.faults import (
    ChurnConfig,
    CrashConfig,
    FaultConfig,
    LinkFaultConfig,
    PartitionConfig,
    SlowdownConfig,
)
from swarm.seeding import create_rng
from swarm.simulation.driver import Driver
from swarm.simulation.events import FaultEnded, FaultStarted, OutageEnded, OutageStarted

_SCHEDULE_KEYS = ("at", "round", "until", "duration", "until_round")


class FaultInjector:
    def __init__(
        self,
        scenario: Scenario,
        env: simpy.Environment,
        network: Network,
        driver: Driver,
        state: FaultState,
        log_event: Callable[[TraceEvent], None],
    ) -> None:
        self._scenario, self._env, self._network = scenario, env, network
        self._driver, self._state, self._log_event = driver, state, log_event
        self._callbacks_by_round: defaultdict[int, list[Callable[[], None]]] = defaultdict(list)
        self._pending_phase_faults: list[tuple[int, CrashConfig]] = []
        self._round, self._is_past_last_round = 0, False

    def schedule_faults(self) -> None:
        for index, fault in enumerate(self._scenario.faults):
            start_fault = partial(self._start_fault, index, fault)
            if fault.at:
                self._call_later(fault.at, start_fault)
            else:
                self._callbacks_by_round[fault.round or 1].append(start_fault)
        self.on_round_start(1)

    def on_round_start(self, round_number: int) -> None:
        """After the last round no fault starts, but scheduled recoveries still occur."""
        self._round, self._is_past_last_round = round_number, round_number > self._scenario.rounds
        for callback in self._callbacks_by_round.pop(round_number, ()):
            callback()

    def on_phase_start(self, aggregator: int, event: PhaseStarted) -> None:
        for index, crash in self._pending_phase_faults:
            if crash.phase == event.phase and event.round >= self._round:
                self._pending_phase_faults.remove((index, crash))
                self._start_fault(index, crash.model_copy(update={"nodes": [aggregator]}))
                return

    def _start_fault(self, index: int, fault: FaultConfig) -> None:
        now_us, state = int(self._env.now), self._state
        end_us = now_us + fault.duration if fault.duration else fault.until
        has_expired = (end_us and end_us <= now_us) or (
            fault.until_round and fault.until_round <= self._round
        )
        if self._is_past_last_round or has_expired:
            return
        if isinstance(fault, CrashConfig) and fault.nodes == "aggregator":
            self._pending_phase_faults.append((index, fault))
            return
        state.applied_count += 1
        self._log_event(FaultStarted(self._round, index, fault.to_dict(*_SCHEDULE_KEYS)))
        end_fault = partial(self._end_fault, index, fault, self._apply_fault(index, fault))
        if end_us:
            state.recovery_us = max(state.recovery_us, end_us)
            self._call_later(end_us - now_us, end_fault)
        elif fault.until_round:
            self._callbacks_by_round[fault.until_round].append(end_fault)
        elif isinstance(fault, CrashConfig):
            state.permanently_crashed.update(map(int, fault.nodes))

    def _end_fault(self, index: int, fault: FaultConfig, undo_functions: Sequence[UndoFault]) -> None:
        self._log_event(FaultEnded(self._round, index, fault.kind))
        self._state.cycles_us.pop(index, None)
        self._state.recovery_us = max(self._state.recovery_us, int(self._env.now))
        for undo_fault in undo_functions:
            undo_fault()

    def _apply_fault(self, index: int, fault: Any) -> list[UndoFault]:
        network, driver = self._network, self._driver
        match fault:
            case CrashConfig():
                return [driver.crash_nodes(list(map(int, fault.nodes)))]
            case PartitionConfig():
                return [network.partition_nodes([list(map(int, group)) for group in fault.groups])]
            case SlowdownConfig():
                node_ids = map(int, fault.nodes)
                return [driver.compute_model.apply_slowdown(node_id, fault.factor) for node_id in node_ids]
            case ChurnConfig():
                return [
                    self._start_outage_cycle(index, fault, [node_id], partial(driver.crash_nodes, [node_id]))
                    for node_id in map(int, fault.nodes or self._scenario.topology.members)
                ]
        endpoints = list(fault.between)
        if fault.mode == "flap":
            return [self._start_outage_cycle(index, fault, endpoints, partial(network.cut_link, *endpoints))]
        if fault.mode == "degrade":
            return [
                network.degrade_link(
                    *endpoints, latency_us=fault.latency, bandwidth_bps=fault.bandwidth, loss=fault.loss
                )
            ]
        return [network.cut_link(*endpoints)]

    def _start_outage_cycle(
        self,
        index: int,
        fault: ChurnConfig | LinkFaultConfig,
        node_ids: list[int],
        apply_outage: Callable[[], UndoFault],
    ) -> UndoFault:
        """Alternate uptimes and downtimes of exponentially distributed length, until the fault ends."""
        rng, state = create_rng(self._scenario.seed, "fault", index, *node_ids), self._state
        mean_up_us, mean_down_us = fault.mean_up or 0, fault.mean_down or 0
        state.cycles_us[index] = mean_up_us + mean_down_us
        pending_undo: list[UndoFault] = []  # one item during an outage, and otherwise none

        def start_outage() -> None:
            if index in state.cycles_us and not self._is_past_last_round:
                self._log_event(OutageStarted(self._round, index, node_ids))
                state.outage_count += 1
                pending_undo.append(apply_outage())
                self._call_later(1 + round(rng.exponential(mean_down_us)), end_outage)

        def end_outage() -> None:
            if pending_undo:
                self._log_event(OutageEnded(self._round, index, node_ids))
                pending_undo.pop()()
                self._call_later(1 + round(rng.exponential(mean_up_us)), start_outage)

        self._call_later(1 + round(rng.exponential(mean_up_us)), start_outage)
        return end_outage

    def _call_later(self, delay_us: int, callback: Callable[[], None]) -> None:
        self._env.timeout(delay_us).callbacks.append(lambda _: callback())
