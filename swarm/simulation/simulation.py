"""Assembles the components of a run, and executes its event loop."""

import gc
import math
from typing import Any

import simpy

from swarm.learning.backends.base import NodeMetrics
from swarm.network import Network
from swarm.protocols.base import TrainRequest
from swarm.protocols.plugin import FaultState, MonitorContext, ProtocolPlugin
from swarm.protocols.trace import TraceEvent
from swarm.simulation.compute_scheduler import ComputeScheduler
from swarm.simulation.driver import Driver
from swarm.simulation.events import NodeReport, Observer, RunOutcome
from swarm.simulation.fault_injector import FaultInjector
from swarm.simulation.recorder import Recorder
from swarm.simulation.setup import SimulationSetup
from swarm.simulation.watchdog import Watchdog

# Makes full garbage collections rare. Only the ledger outlives a round, and they find no garbage in it.
_FULL_COLLECTION_THRESHOLD = 200


class Simulation:
    def __init__(self, setup: SimulationSetup, observer: Observer[Any]) -> None:
        def log_event(event: TraceEvent) -> None:
            observer.on_trace(int(env.now), event)

        protocol: ProtocolPlugin[Any] = setup.protocol
        scenario, env, faults = setup.scenario, simpy.Environment(), FaultState()
        network = Network(env, scenario.topology, scenario.seed)
        nodes = {node_id: protocol.create_node(node_id) for node_id in scenario.topology.members}
        monitor = protocol.create_monitor(
            nodes, MonitorContext(network, faults, lambda: int(env.now), log_event)
        )
        self._setup, self._env, self._network = setup, env, network
        self._faults, self._monitor = faults, monitor
        self._scheduler = ComputeScheduler(setup, monitor)
        self._recorder = Recorder(setup, env, network, monitor, self._scheduler, observer)
        self._driver = Driver(setup, env, network, nodes, monitor, self._scheduler, self._recorder)
        self._injector = FaultInjector(scenario, env, network, self._driver, faults, log_event)
        self._recorder.on_round_start = self._injector.on_round_start
        self._driver.on_phase_start = self._injector.on_phase_start
        self._watchdog = Watchdog(setup, self._driver, self._recorder, monitor, faults)

    def run(self) -> RunOutcome:
        """Simulate until no event remains or the run stalls, and close the backend.

        The simulation continues after the last round, so that faults can end and all nodes can synchronize.
        """
        env, gc_thresholds = self._env, gc.get_threshold()
        gc.set_threshold(*gc_thresholds[:2], _FULL_COLLECTION_THRESHOLD)
        try:
            self._injector.schedule_faults()
            self._scheduler.prefetch_training(TrainRequest(1, self._setup.backend.initial_checkpoint))
            self._driver.start_nodes()
            while env.peek() < math.inf and not self._watchdog.is_stalled(int(env.now)):
                env.run(until=self._watchdog.get_next_check_us(int(env.now)))
            return self._build_outcome()
        finally:
            gc.set_threshold(*gc_thresholds)
            self._setup.backend.close()

    def _build_outcome(self) -> RunOutcome:
        recorder, backend, totals = self._recorder, self._setup.backend, self._monitor.get_totals()
        return RunOutcome(
            stall_reason=None if recorder.is_finished else self._monitor.diagnose_stall(),
            ended_us=recorder.committed_us if recorder.is_finished else int(self._env.now),
            unfinished_attempts=totals.unfinished_attempts,
            metrics=recorder.finalize_run(),
            model_file=backend.serialize_model(recorder.checkpoint),
            nodes=self._build_node_reports(),
            messages=self._network.messages_sent,
            forks=totals.forks,
            contested_rounds=totals.contested_rounds,
            faults_applied=self._faults.applied_count,
            inference_results=[
                backend.run_inference_attack(attack, recorder.exposure.get_observations(attack))
                for attack in self._setup.scenario.membership_attacks
            ],
        )

    def _build_node_reports(self) -> list[NodeReport]:
        setup, recorder, network = self._setup, self._recorder, self._network
        metrics, attackers = (
            setup.backend.compute_node_metrics(recorder.checkpoint),
            setup.scenario.attacker_nodes,
        )
        sent_bytes, received_bytes = network.sent_bytes, network.received_bytes
        reports = []
        for node_id in range(setup.scenario.topology.node_count):
            is_member, training_count = (
                node_id in setup.sample_counts,
                recorder.exposure.training_counts[node_id],
            )
            reports.append(
                NodeReport(
                    node=node_id,
                    samples=setup.sample_counts.get(node_id),
                    attacker=node_id in attackers,
                    up=network.is_up(node_id),
                    in_sync=is_member and self._monitor.is_in_sync(node_id),
                    sent_bytes=sent_bytes[node_id],
                    received_bytes=received_bytes[node_id],
                    updates_received=recorder.receipts.received_counts[node_id],
                    metrics=metrics.get(node_id, NodeMetrics()),
                    epsilon=setup.backend.compute_epsilon(node_id, training_count) if is_member else None,
                )
            )
        return reports
