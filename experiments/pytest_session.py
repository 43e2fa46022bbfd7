"""The state of a pytest session that the plug-in's hooks and items share. It imports only pytest."""

from pathlib import Path

import pytest

RUNS_DIRECTORY_KEY = pytest.StashKey[Path]()
"""The parent of this session's output directories. All xdist workers share it, so each scenario runs once."""


def is_xdist_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def get_worker_count(config: pytest.Config) -> int | None:
    """Return the number of processes for one run: 1 under xdist, which already uses every core."""
    return 1 if is_xdist_worker(config) else None
