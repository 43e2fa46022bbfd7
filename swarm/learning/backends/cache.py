"""Job results on disk, by a key that covers all their inputs. Processes may share it, and may be killed.

An entry is the length of a JSON header, that header, each array's buffer at an aligned offset, and a
SHA-256 of the key and all of these. No step copies the arrays, or holds the GIL while it reads them.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from swarm.config.errors import ScenarioError
from swarm.config.units import parse_size_bytes

Arrays = dict[str, Any]
_CHECKSUM_BYTES, _LENGTH_BYTES, _ALIGNMENT_BYTES = 32, 8, 64
_SUBDIRECTORY_COUNT = 256  # one for each two-digit prefix of a key
_LOCK_TIMEOUT_SECONDS = 3
_stalled_locks: set[Path] = set()
"""Lock files whose last acquisition timed out. This process does not wait for them again."""


@dataclass(frozen=True)
class ResultCache:
    """Entries are in 256 subdirectories, each with an equal part of `limit_bytes` and its own LRU eviction.

    No operation therefore scans the whole cache, and no process tracks its total size.
    """

    directory: Path
    limit_bytes: int

    @classmethod
    def from_environment(cls) -> Self:
        """Return the cache that SWARM_CACHE and SWARM_CACHE_SIZE configure."""
        directory = Path(os.environ.get("SWARM_CACHE") or user_cache_path("swarmscope")).expanduser()
        try:
            limit_bytes = parse_size_bytes(os.environ.get("SWARM_CACHE_SIZE") or "10GB")
        except ValueError as error:
            raise ScenarioError("SWARM_CACHE_SIZE", str(error)) from None
        return cls(directory.resolve() / "swarm-results", limit_bytes)

    def __contains__(self, key: str) -> bool:
        """Whether the entry's file exists. `get` still returns None if it is incomplete or corrupt."""
        return self._get_entry_path(key).is_file()

    def get(self, key: str) -> Arrays | None:
        """Return the entry for `key` as writable views of one buffer, or None."""
        path = self._get_entry_path(key)
        try:
            content = np.fromfile(path, np.uint8)
        except OSError:
            return None
        with contextlib.suppress(OSError):  # a read-only cache is still readable
            os.utime(path)
        payload, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
        return (
            _decode_arrays(payload) if checksum.tobytes() == _compute_checksum(key, [payload.data]) else None
        )

    def get_or_compute(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return the entry for `key`, or compute and store it. A full or read-only disk only loses the copy.

        If another process is computing the same entry, wait for it, but only for `_LOCK_TIMEOUT_SECONDS`:
        it may be suspended, and a duplicate computation gives the same bits.
        """
        lock_path = self._get_entry_path(key).with_name(f"{key[2]}.lock")
        with contextlib.ExitStack() as stack:
            try:
                timeout = 0 if lock_path in _stalled_locks else _LOCK_TIMEOUT_SECONDS
                stack.enter_context(FileLock(lock_path, timeout))
                _stalled_locks.discard(lock_path)
            except Timeout:
                _stalled_locks.add(lock_path)
            except OSError, NotImplementedError:  # some network file systems have no locks
                pass
            if (arrays := self.get(key)) is None:
                arrays = compute()
                with contextlib.suppress(OSError):
                    self._write_entry(key, arrays)
            return arrays

    def list_entries(self) -> list[Path]:
        return list(self.directory.glob("??/*.arrays"))

    def _get_entry_path(self, key: str) -> Path:
        return self.directory / key[:2] / f"{key}.arrays"

    def _write_entry(self, key: str, arrays: Arrays) -> None:
        """Write the entry in place, without a rename: the checksum detects a truncated file."""
        path, buffers = self._get_entry_path(key), _encode_arrays(arrays)
        remaining_bytes = self.limit_bytes // _SUBDIRECTORY_COUNT - _CHECKSUM_BYTES - sum(map(len, buffers))
        if remaining_bytes < 0:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        stored_entries = [
            (entry.stat(), entry.path) for entry in os.scandir(path.parent) if entry.name.endswith(".arrays")
        ]
        for status, entry_path in sorted(stored_entries, key=lambda entry: -entry[0].st_mtime_ns):
            if (remaining_bytes := remaining_bytes - status.st_size) < 0:
                Path(entry_path).unlink(missing_ok=True)
        with path.open("wb") as file:
            file.writelines([*buffers, _compute_checksum(key, buffers)])


def _encode_arrays(arrays: Arrays) -> list[bytes | memoryview]:
    header = json.dumps([(name, array.dtype.str, array.shape) for name, array in arrays.items()]).encode()
    sections: list[bytes | memoryview] = [len(header).to_bytes(_LENGTH_BYTES) + header]
    sections += [np.ravel(array).view(np.uint8).data for array in arrays.values()]
    return [buffer for section in sections for buffer in (section, bytes(-len(section) % _ALIGNMENT_BYTES))]


def _decode_arrays(payload: np.ndarray) -> Arrays:
    offset = _LENGTH_BYTES + int.from_bytes(payload[:_LENGTH_BYTES].tobytes())
    arrays: Arrays = {}
    for name, dtype, shape in json.loads(payload[_LENGTH_BYTES:offset].tobytes()):
        offset += -offset % _ALIGNMENT_BYTES
        arrays[name] = np.ndarray(shape, dtype, payload, offset)
        offset += arrays[name].nbytes
    return arrays


def _compute_checksum(key: str, buffers: Iterable[bytes | memoryview]) -> bytes:
    checksum = hashlib.sha256(key.encode())
    for buffer in buffers:
        checksum.update(buffer)
    return checksum.digest()
