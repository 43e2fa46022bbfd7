"""The hidden file that marks a sweep's directory, and records which of its files the sweep wrote.

Its filename, which changes atomically, holds the plan's identity and fingerprint. Its content is the
number of points and the checksums of the tables, or is empty if release 00ad1f0 wrote it.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from swarm.ledger.encoding import compute_digest

_FILENAME_PATTERN = re.compile(r"\.sweep-([0-9a-f]{16})-([0-9a-f]{32})")


@dataclass(frozen=True)
class SweepMarker:
    identity: str
    fingerprint: str
    point_count: int | None = None
    table_checksums: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_directory(cls, directory: Path) -> Self | None:
        for path in _list_marker_files(directory):
            _, identity, fingerprint = path.name.split("-")
            with suppress(ValueError, LookupError, TypeError):
                content = json.loads(path.read_bytes())
                return cls(
                    identity, fingerprint, int(content["point_count"]), dict(content["table_checksums"])
                )
            return cls(identity, fingerprint)
        return None

    def write_file(self, directory: Path) -> None:
        """Replace the marker in `directory`, which then never has two or none."""
        path = directory / f".sweep-{self.identity}-{self.fingerprint}"
        for previous_path in _list_marker_files(directory):
            previous_path.replace(path)
        path.write_text(
            json.dumps({"point_count": self.point_count, "table_checksums": self.table_checksums})
        )


def compute_identity(points: Iterable[tuple[str, str, str | None]]) -> str:
    """Return the digest of each point's label, scenario text and reason for being skipped."""
    return compute_digest(list(points))[:16]


def compute_checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _list_marker_files(directory: Path) -> list[Path]:
    return [path for path in sorted(directory.glob(".sweep-*")) if _FILENAME_PATTERN.fullmatch(path.name)]
