"""A node's models and updates by digest, and the protocol that fetches missing ones from other nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from swarm.protocols.backoff import Backoff
from swarm.protocols.base import SetTimer
from swarm.protocols.outbox import Outbox
from swarm.protocols.payloads import Payload


class StoreTimerKind(Enum):
    FETCH = auto()


@dataclass(frozen=True, slots=True)
class FetchRequest:
    round: int
    digest: str


@dataclass(frozen=True, slots=True)
class FetchAck:
    """The sender has started to transfer the payload, or will start when it has the payload itself."""

    round: int
    digest: str


@dataclass(frozen=True, slots=True)
class FetchResponse:
    round: int
    payload: Payload

    @property
    def author_id(self) -> None:
        return None


@dataclass
class _PendingFetch:
    round: int
    sources: Sequence[int]
    ack_backoff: Backoff
    transfer_timeout_us: int
    request_index: int = -1
    is_acknowledged: bool = False

    @property
    def current_source(self) -> int:
        return self.sources[self.request_index % len(self.sources)]

    @property
    def timer_state(self) -> tuple[int, int, bool]:
        """A timer is stale if this has changed since it was set."""
        return self.round, self.request_index, self.is_acknowledged


class PayloadStore:
    __slots__ = ("_deferred_requests", "_fetches", "_outbox", "payloads")

    def __init__(self, outbox: Outbox) -> None:
        self.payloads: dict[str, Payload] = {}
        self._outbox = outbox
        self._fetches: dict[str, _PendingFetch] = {}
        self._deferred_requests: dict[tuple[int, str], int] = {}  # (requester, digest) to the request's round

    def add_payload(self, payload: Payload) -> None:
        """Store `payload`, and answer the requests that were deferred until its arrival."""
        digest = payload.digest
        self.payloads[digest] = payload
        self._fetches.pop(digest, None)
        for requester, _ in [key for key in self._deferred_requests if key[1] == digest]:
            round_number = self._deferred_requests.pop((requester, digest))
            self._outbox.start_transfer(requester, FetchResponse(round_number, payload))

    def is_fetching(self, digest: str) -> bool:
        return digest in self._fetches

    def retain_only(self, digest: str, keep_fetching: bool) -> None:
        """Drop all deferred requests, and all payloads and fetches but those of `digest`."""
        self.payloads = {digest: self.payloads[digest]} if digest in self.payloads else {}
        fetch = self._fetches.get(digest) if keep_fetching else None
        self._fetches = {digest: fetch} if fetch else {}
        self._deferred_requests = {}

    def fetch_payload(
        self, digest: str, round_number: int, sources: Sequence[int], ack_timeout_us: int,
        transfer_timeout_us: int,
    ) -> None:  # fmt: skip
        """Request `digest` from each of `sources` in rotation, until the payload is stored."""
        remote_sources = [source for source in dict.fromkeys(sources) if source != self._outbox.node_id]
        if digest not in self.payloads and digest not in self._fetches and remote_sources:
            self._fetches[digest] = _PendingFetch(
                round_number, remote_sources, Backoff(ack_timeout_us), transfer_timeout_us
            )
            self._request_from_next_source(digest)

    def handle_request(self, requester: int, request: FetchRequest) -> None:
        """Acknowledge `request`, and transfer the payload as soon as it is stored."""
        self._outbox.send_message([requester], FetchAck(request.round, request.digest))
        if payload := self.payloads.get(request.digest):
            self._outbox.start_transfer(requester, FetchResponse(request.round, payload))
        else:
            self._deferred_requests[requester, request.digest] = request.round

    def handle_ack(self, sender: int, ack: FetchAck) -> None:
        fetch = self._fetches.get(ack.digest)
        if fetch and sender == fetch.current_source and not fetch.is_acknowledged:
            fetch.is_acknowledged = True
            self._set_timer(ack.digest, fetch.transfer_timeout_us)

    def handle_transfer_failure(self, sender: int, digest: str) -> None:
        if (fetch := self._fetches.get(digest)) and sender == fetch.current_source:
            self._request_from_next_source(digest)

    def handle_timer(self, timer: SetTimer) -> None:
        digest, timer_state = timer.key
        fetch = self._fetches.get(digest)
        if fetch and timer_state == fetch.timer_state:
            if fetch.is_acknowledged:  # the network may only be slow, and a second transfer slows it further
                fetch.transfer_timeout_us *= 2
            self._request_from_next_source(digest)

    def _request_from_next_source(self, digest: str) -> None:
        fetch = self._fetches[digest]
        fetch.request_index += 1
        fetch.is_acknowledged = False
        self._outbox.send_message([fetch.current_source], FetchRequest(fetch.round, digest))
        self._set_timer(digest, fetch.ack_backoff.draw_delay_us())

    def _set_timer(self, digest: str, delay_us: int) -> None:
        fetch = self._fetches[digest]
        key = (digest, fetch.timer_state)
        self._outbox.add_action(SetTimer(delay_us, StoreTimerKind.FETCH, fetch.round, key))
