"""Connects the nodes to SimPy: executes their actions, and delivers the resulting events."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import simpy

from swarm.network import Network
from swarm.protocols.base import (
    Action,
    AggregateRequest,
    AggregationFinished,
    BulkMessage,
    CancelTraining,
    CancelTransfers,
    EmitTrace,
    Event,
    MessageReceived,
    Node,
    PublishModel,
    Restart,
    SendMessage,
    SetTimer,
    Start,
    StartTransfer,
    TimerExpired,
    TrainingFinished,
    TrainRequest,
    TransferFailed,
)
from swarm.protocols.plugin import ProtocolMonitor
from swarm.protocols.trace import PhaseStarted
from swarm.simulation.compute_model import ComputeModel
from swarm.simulation.compute_scheduler import ComputeScheduler
from swarm.simulation.recorder import Recorder
from swarm.simulation.setup import SimulationSetup
from swarm.simulation.transport import Transport


class Driver:
    def __init__(
        self,
        setup: SimulationSetup,
        env: simpy.Environment,
        network: Network,
        nodes: Mapping[int, Node],
        monitor: ProtocolMonitor,
        scheduler: ComputeScheduler,
        recorder: Recorder,
    ) -> None:
        self._env, self._network, self._nodes = env, network, nodes
        self._monitor, self._scheduler, self._recorder = monitor, scheduler, recorder
        self._get_message_size = setup.protocol.get_message_size
        self.transport = Transport(network, recorder.on_arrival, self._on_transfer_end)
        self.compute_model = ComputeModel(env, setup.training_us, self._on_training_end)
        self.on_phase_start: Callable[[int, PhaseStarted], None] = lambda node_id, event: None
        self._crashed_nodes: set[int] = set()
        # The events and the unexecuted actions of each crashed node, which are replayed when it recovers.
        self._deferred_calls: defaultdict[int, list[Callable[[], None]]] = defaultdict(list)

    def start_nodes(self) -> None:
        for node_id in self._nodes:
            self._dispatch_event(node_id, Start())

    def crash_nodes(self, node_ids: Sequence[int]) -> Callable[[], None]:
        """Crash `node_ids`, and return a function that recovers them. An interrupted training restarts."""

        def recover_nodes() -> None:
            # Reconnect all before any restarts, or the first node's messages to the others would be lost.
            for reconnect_node in reconnections:
                reconnect_node()
            recovered = [
                node_id for node_id in node_ids if self._network.is_up(node_id) and node_id in self._nodes
            ]
            self._crashed_nodes.difference_update(recovered)
            for node_id in recovered:
                for deferred_call in self._deferred_calls.pop(node_id, ()):
                    deferred_call()
                self._dispatch_event(node_id, Restart())

        reconnections = [self._network.crash_node(node_id) for node_id in node_ids]
        self._crashed_nodes.update(node_ids)
        for node_id in node_ids:
            if interrupted_request := self.compute_model.cancel_training(node_id):
                self._defer_actions(node_id, [interrupted_request])
        return recover_nodes

    def _dispatch_event(self, node_id: int, event: Event) -> None:
        if node_id in self._crashed_nodes:
            self._deferred_calls[node_id].append(partial(self._dispatch_event, node_id, event))
        else:
            self._execute_actions(node_id, self._nodes[node_id].handle_event(event))

    def _defer_actions(self, node_id: int, actions: Sequence[Action]) -> None:
        self._deferred_calls[node_id].append(partial(self._execute_actions, node_id, actions))

    def _execute_actions(self, node_id: int, actions: Sequence[Action]) -> None:
        for index, action in enumerate(actions):
            if node_id in self._crashed_nodes:  # an earlier action can trigger a crash
                self._defer_actions(node_id, actions[index:])
                return
            match action:
                case SendMessage():
                    message = action.message
                    self._monitor.on_send(message)
                    deliver = partial(self._deliver_message, MessageReceived(node_id, message))
                    self._network.send_message(
                        node_id, action.targets, self._get_message_size(message), deliver
                    )
                case CancelTransfers():
                    self.transport.cancel_transfers(node_id, action)
                case PublishModel():
                    self._recorder.on_publish(node_id, action)
                case EmitTrace():
                    self._recorder.on_trace(node_id, action.event)
                    if type(action.event) is PhaseStarted:
                        self.on_phase_start(node_id, action.event)
                case StartTransfer():
                    if action.message.author_id is not None:
                        self._monitor.on_upload(node_id, action.target, action.message)
                        self._scheduler.on_upload(node_id, action.message)
                    self.transport.start_transfer(node_id, action.target, action.message)
                case SetTimer():
                    self._schedule_event(action.delay_us, node_id, TimerExpired(action))
                case TrainRequest():
                    self._scheduler.submit_training(node_id, action)
                    self._monitor.on_training_start(node_id, action)
                    self.compute_model.start_training(node_id, action)
                case CancelTraining():
                    self.compute_model.cancel_training(node_id)
                case AggregateRequest():
                    result = self._scheduler.aggregate_updates(node_id, action)
                    self._recorder.exposure.on_payload(node_id, result.checkpoint)
                    self._schedule_event(0, node_id, AggregationFinished(action, result))
                case _:
                    raise TypeError(f"node {node_id} returned {action!r}, which is not an Action")

    def _schedule_event(self, delay_us: int, node_id: int, event: Event) -> None:
        self._env.timeout(delay_us).callbacks.append(lambda _: self._dispatch_event(node_id, event))

    def _deliver_message(self, event: MessageReceived, target: int) -> None:
        """Bypass `_dispatch_event` on the hot path: the network delivers nothing to a crashed node."""
        if actions := self._nodes[target].handle_event(event):
            self._execute_actions(target, actions)

    def _on_transfer_end(self, source: int, target: int, message: BulkMessage, has_arrived: bool) -> None:
        if has_arrived:
            self._deliver_message(MessageReceived(source, message), target)
        else:
            event = TransferFailed(source, target, message)
            self._dispatch_event(source, event)
            self._dispatch_event(target, event)

    def _on_training_end(self, node_id: int, request: TrainRequest) -> None:
        wait_for_update = self._scheduler.submit_training(node_id, request)
        update = wait_for_update()
        self._recorder.exposure.on_training_end(node_id, request, update)
        self._monitor.on_training_end(node_id, request, update)
        self._dispatch_event(node_id, TrainingFinished(request, update))
