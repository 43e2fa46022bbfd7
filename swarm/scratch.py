"""Scratch directories. The next process removes those that a killed process left behind.

Each holds a lock, which the kernel releases when its owner dies, and a marker with the owner's host name.
A directory without that marker is never removed.
"""

import os
import platform
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX, _SUFFIX = ".swarm-", ".partial"
_LOCK_FILENAME = "lock"
_MARKER_FILENAME = "swarmscope-host"
_MAX_REMOTE_AGE_SECONDS = 30 * 24 * 3600  # some network file systems do not share locks between hosts


@contextmanager
def create_scratch_directory(parent: Path) -> Iterator[Path]:
    """Yield an empty directory under `parent`, with default permissions. Rename it to keep it."""
    root = Path(tempfile.mkdtemp(_SUFFIX, _PREFIX, parent))
    try:
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # without a lock, there is no marker either
                stack.enter_context(FileLock(root / _LOCK_FILENAME, thread_local=False))
                (root / _MARKER_FILENAME).write_text(platform.node(), encoding="utf-8")
            (root / "content").mkdir()
            yield root / "content"
    finally:
        shutil.rmtree(root, ignore_errors=True)


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a scratch directory under the system's temporary directory, after removing abandoned ones."""
    remove_abandoned_directories(parent := Path(tempfile.gettempdir()))
    with create_scratch_directory(parent) as directory:
        yield directory


@contextmanager
def create_result_directory() -> Iterator[Path]:
    """Yield a temporary directory. A process may keep thousands, so they share one lock."""
    key = os.getpid(), tempfile.gettempdir()
    root = _shared_roots[key] = _shared_roots.get(key) or _SharedRoot()
    root.path.mkdir(parents=True, exist_ok=True)  # the system may have cleaned its temporary directory
    with tempfile.TemporaryDirectory(dir=root.path, ignore_cleanup_errors=True) as name:
        yield Path(name)


class _SharedRoot:
    def __init__(self) -> None:
        stack = ExitStack()
        self.path = stack.enter_context(create_temporary_directory())
        weakref.finalize(self, stack.close)


_shared_roots: weakref.WeakValueDictionary[tuple[int, str], _SharedRoot] = weakref.WeakValueDictionary()


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the scratch directories under `parent` whose owners are dead. A suspended owner is not."""
    for root in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError, NotImplementedError):  # a lock timeout is an OSError too
            marker = root / _MARKER_FILENAME
            is_local = marker.read_bytes() == platform.node().encode()
            if is_local or time.time() - marker.stat().st_mtime > _MAX_REMOTE_AGE_SECONDS:
                FileLock(root / _LOCK_FILENAME).acquire(timeout=0).lock.release()
                shutil.rmtree(root, ignore_errors=True)
