"""Tracks the run's progress, submits each global model for evaluation, and reports rounds to the observer."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import simpy

from swarm.learning.backends.base import Metrics, RoundParticipants
from swarm.network import Network
from swarm.protocols.base import BulkMessage, PublishModel
from swarm.protocols.plugin import ProtocolMonitor, RoundDecision
from swarm.protocols.reports import RoundReport
from swarm.protocols.trace import MessageRefused, TraceEvent, UpdateReceived
from swarm.simulation.compute_scheduler import ComputeScheduler
from swarm.simulation.events import LateReceipts, Observer
from swarm.simulation.exposure import ExposureTracker
from swarm.simulation.receipts import ReceiptLog
from swarm.simulation.setup import SimulationSetup


class Recorder:
    def __init__(
        self,
        setup: SimulationSetup,
        env: simpy.Environment,
        network: Network,
        monitor: ProtocolMonitor,
        scheduler: ComputeScheduler,
        observer: Observer[Any],
    ) -> None:
        self._setup, self._env, self._network = setup, env, network
        self._monitor, self._scheduler, self._observer = monitor, scheduler, observer
        self.round = 1
        """The first round that is not complete."""
        self.checkpoint = setup.backend.initial_checkpoint
        self.committed_us = 0
        """The time at which the previous round was completed."""
        self.last_publish_us = 0
        """The latest time at which any node published any model."""
        self.receipts = ReceiptLog()
        self.exposure = ExposureTracker(setup)
        self.on_round_start: Callable[[int], None] = lambda round_number: None
        self._latest_metrics: Metrics | None = None
        self._pending_evaluations: deque[tuple[RoundReport, Callable[[], Metrics]]] = deque()
        self._round_start_message_count, self._round_start_wall_seconds = 0, time.perf_counter()

    @property
    def is_finished(self) -> bool:
        return self.round > self._setup.scenario.rounds

    def on_arrival(self, node_id: int, message: BulkMessage) -> None:
        self.exposure.on_payload(node_id, message.payload)
        if (author := message.author_id) is not None:
            self.receipts.add_receipt(message.round, node_id, author)

    def on_trace(self, node_id: int, event: TraceEvent) -> None:
        """Log refusals. The monitor decides which of the nodes' other events are logged."""
        if type(event) is UpdateReceived:
            self.receipts.add_receipt(event.round, node_id, event.author)
        elif type(event) is MessageRefused:
            self._observer.on_trace(int(self._env.now), event)
        self._monitor.on_trace(node_id, event)

    def on_publish(self, node_id: int, action: PublishModel) -> None:
        self.last_publish_us = int(self._env.now)
        if decision := self._monitor.on_publish(node_id, action):
            self._close_round(decision)

    def finalize_run(self) -> Metrics:
        """Report all that is outstanding, and return the metrics of the latest global model."""
        self._report_late_receipts()
        self._report_evaluations(max_pending_count=0)
        return self._latest_metrics or self._setup.backend.submit_evaluation(self.checkpoint)()

    def _close_round(self, decision: RoundDecision) -> None:
        setup, network, now_us = self._setup, self._network, int(self._env.now)
        result, is_tampered = self._scheduler.close_round(self.round, decision)
        wall_seconds = time.perf_counter()
        base_report = RoundReport(
            round=self.round,
            started_us=self.committed_us,
            committed_us=now_us,
            link_bytes=network.pop_link_bytes(),
            receipts=self.receipts.pop_receipts(self.round),
            messages=network.messages_sent - self._round_start_message_count,
            wall_seconds=wall_seconds - self._round_start_wall_seconds,
        )
        report = self._monitor.close_round(base_report, result, is_tampered)
        self._report_late_receipts()
        self._observer.on_commit(report)
        self.exposure.on_commit(self.round, result.checkpoint)
        participants = RoundParticipants(self.round, decision.participant_ids)
        wait_for_metrics = setup.backend.submit_evaluation(result.checkpoint, participants)
        self._pending_evaluations.append((report, wait_for_metrics))
        self._round_start_message_count, self._round_start_wall_seconds = network.messages_sent, wall_seconds
        self.round, self.checkpoint, self.committed_us = self.round + 1, result.checkpoint, now_us
        self._report_evaluations(max_pending_count=1)  # a model is evaluated during the next round
        if not self.is_finished:
            network.prefetch_routes(setup.protocol.get_update_receivers(self.round))
        self.on_round_start(self.round)

    def _report_late_receipts(self) -> None:
        for round_number, receipts in self.receipts.pop_all_receipts().items():
            self._observer.on_trace(int(self._env.now), LateReceipts(round_number, receipts))

    def _report_evaluations(self, max_pending_count: int) -> None:
        while len(self._pending_evaluations) > max_pending_count:
            report, wait_for_metrics = self._pending_evaluations.popleft()
            self._latest_metrics = wait_for_metrics()
            self._observer.on_round(report, self._latest_metrics)
