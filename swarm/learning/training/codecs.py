"""Update codecs: the representation of a node's delta on the network."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from swarm.learning.parameters import ParameterLayout


class UpdateCodec(Protocol):
    """An implementation is a frozen dataclass, because its `repr` is part of every cache key.

    A delta holds parameters, then buffers. The buffers' part must survive encoding bit for bit, since it
    holds the digits of integers. Encoding runs inside a job, so it must not wait for the device.
    """

    def encode_update(self, delta: Tensor, layout: ParameterLayout) -> Tensor:
        """Return the payload for `delta`. The node signs the SHA-256 of its bytes."""

    def decode_update(self, payload: Tensor, layout: ParameterLayout) -> Tensor:
        """Return the float32 delta that `payload` represents, on the same device."""

    def get_size_bytes(self, layout: ParameterLayout) -> int:
        """Return the size of one payload on the simulated network."""


@dataclass(frozen=True)
class IdentityCodec:
    """Sends the delta uncompressed."""

    def encode_update(self, delta: Tensor, layout: ParameterLayout) -> Tensor:
        return delta

    def decode_update(self, payload: Tensor, layout: ParameterLayout) -> Tensor:
        return payload

    def get_size_bytes(self, layout: ParameterLayout) -> int:
        return layout.size_bytes
