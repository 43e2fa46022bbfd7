"""The buffer in which the components of one node collect their actions."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from swarm.protocols.base import Action, BulkMessage, EmitTrace, SendMessage, StartTransfer
from swarm.protocols.trace import MessageRefused, TraceEvent


class Outbox:
    """A message that the node addresses to itself goes to `loopback`, and produces no action."""

    __slots__ = ("actions", "loopback", "node_id")

    def __init__(self, node_id: int) -> None:
        self.node_id = node_id
        self.actions: list[Action] = []
        self.loopback: deque[Any] = deque()

    def add_action(self, action: Action) -> None:
        self.actions.append(action)

    def pop_actions(self) -> list[Action]:
        actions, self.actions = self.actions, []
        return actions

    def send_message(self, targets: Sequence[int], message: object) -> None:
        if self.node_id in targets:
            self.loopback.append(message)
            targets = [target for target in targets if target != self.node_id]
        if targets:
            self.actions.append(SendMessage(targets, message))

    def start_transfer(self, target: int, message: BulkMessage) -> None:
        if target == self.node_id:
            self.loopback.append(message)
        else:
            self.actions.append(StartTransfer(target, message))

    def emit_trace(self, event: TraceEvent) -> None:
        self.actions.append(EmitTrace(event))

    def emit_refusal(self, round_number: int, record_kind: str, sender: int, reason: str) -> None:
        self.emit_trace(MessageRefused(round_number, self.node_id, record_kind, sender, reason))
