"""Runs a minimal central-server protocol, which shows that the simulation needs no committee or ledger."""

from dataclasses import dataclass

import pytest

from swarm.protocols.base import (
    AggregateRequest,
    AggregationFinished,
    MessageReceived,
    PublishModel,
    Start,
    StartTransfer,
    TrainingFinished,
    TrainRequest,
)
from swarm.protocols.payloads import Payload
from swarm.protocols.plugin import ProtocolTotals, RoundDecision, StallLimits
from swarm.scenario import ScenarioFile
from swarm.simulation import Simulation, SimulationSetup

SERVER_ID = 0
CLIENT_IDS = (1, 2, 3)
ROUND_COUNT = 2


@dataclass
class PayloadMessage:
    round: int
    payload: Payload
    author_id: int | None


class Client:
    def __init__(self, node_id):
        self.node_id = node_id

    def handle_event(self, event):
        match event:
            case MessageReceived(message=message):
                return [TrainRequest(message.round, message.payload)]
            case TrainingFinished(request, update):
                return [StartTransfer(SERVER_ID, PayloadMessage(request.round, update, self.node_id))]
        return []


class Server:
    def __init__(self, checkpoint):
        self.round, self.checkpoint, self.updates = 1, checkpoint, {}

    def handle_event(self, event):
        match event:
            case Start():
                return self.broadcast_model()
            case MessageReceived(sender, message):
                self.updates[sender] = message.payload
                if len(self.updates) == len(CLIENT_IDS):
                    updates = dict(sorted(self.updates.items()))
                    return [AggregateRequest(self.round, self.checkpoint, updates, "all", is_forged=False)]
            case AggregationFinished(request, result):
                self.round, self.checkpoint, self.updates = self.round + 1, result.checkpoint, {}
                decision = RoundDecision(request.updates_digest, result.outcome, CLIENT_IDS)
                return [PublishModel(request.round, decision), *self.broadcast_model()]
        return []

    def broadcast_model(self):
        message = PayloadMessage(self.round, self.checkpoint, None)
        return [StartTransfer(client_id, message) for client_id in CLIENT_IDS if self.round <= ROUND_COUNT]


class ServerMonitor:
    def ignore_call(self, *arguments):
        return None

    on_send = on_upload = on_training_start = on_training_end = on_trace = ignore_call
    predict_aggregation = find_stall_cause = ignore_call

    def on_publish(self, node_id, action):
        return action.record

    def close_round(self, report, result, is_tampered):
        return report

    def count_progress_events(self):
        return 0

    def diagnose_stall(self):
        return "the server lacks an update"

    def is_in_sync(self, node_id):
        return node_id == SERVER_ID

    def get_totals(self):
        return ProtocolTotals()


class ServerProtocol:
    stall_limits = StallLimits(attempts_per_round=1, max_message_bytes=100, message_delay_us=20_000)

    def __init__(self, initial_checkpoint):
        self.initial_checkpoint = initial_checkpoint

    def create_node(self, node_id):
        return Server(self.initial_checkpoint) if node_id == SERVER_ID else Client(node_id)

    def create_monitor(self, nodes, context):
        return ServerMonitor()

    def get_message_size(self, message):
        return 100

    def get_attempt_duration_us(self, round_number):
        return 4_000_000

    def get_update_receivers(self, round_number):
        return [SERVER_ID]

    def get_receiver_role(self, node_id, round_number):
        return "aggregator"


class RecordingObserver:
    def __init__(self):
        self.event_names, self.commit_reports, self.evaluated_rounds = [], [], []

    def on_trace(self, time_us, event):
        self.event_names.append(event.name)

    def on_commit(self, report):
        self.commit_reports.append(report)

    def on_round(self, report, metrics):
        self.evaluated_rounds.append(report.round)


@pytest.fixture
def run_server_protocol(create_raw_config):
    def run_server_protocol(**overrides):
        raw_config = create_raw_config(rounds=ROUND_COUNT, **overrides)
        setup = SimulationSetup(ScenarioFile.from_source(raw_config).resolve_single_scenario())
        setup.protocol, observer = ServerProtocol(setup.backend.initial_checkpoint), RecordingObserver()
        return Simulation(setup, observer).run(), observer

    return run_server_protocol


def test_server_protocol_round_takes_download_training_and_upload(run_server_protocol):
    outcome, observer = run_server_protocol()
    commit_seconds = [report.committed_us / 1e6 for report in observer.commit_reports]
    assert commit_seconds == pytest.approx([3.02, 6.04], abs=1e-4)
    assert [report.receipts for report in observer.commit_reports] == [{SERVER_ID: [1, 2, 3]}] * 2
    assert (outcome.stall_reason, observer.evaluated_rounds) == (None, [1, 2])
    assert [node.updates_received for node in outcome.nodes] == [6, 0, 0, 0]


def test_server_protocol_with_crashed_client_reports_monitor_diagnosis(run_server_protocol):
    outcome, observer = run_server_protocol(faults=[{"kind": "crash", "nodes": [3], "round": 2}])
    assert (outcome.stall_reason, observer.evaluated_rounds) == ("the server lacks an update", [1])
    assert observer.event_names == ["fault", "receipts"]


def test_driver_with_unknown_action_raises_type_error(run_server_protocol, monkeypatch):
    monkeypatch.setattr(Client, "handle_event", lambda self, event: ["send"])
    with pytest.raises(TypeError, match="node 1 returned 'send', which is not an Action"):
        run_server_protocol()
