import os
import signal
import subprocess
import sys

import pytest
from commands import write_file

from swarm.scratch import create_scratch_directory, remove_abandoned_directories

OWNER_SCRIPT = """
import os, pathlib, signal
from swarm.scratch import create_scratch_directory

with create_scratch_directory(pathlib.Path()) as directory:
    (directory / "rounds.csv").touch()
    os.kill(os.getpid(), signal.SIGSTOP)
"""


def test_remove_abandoned_directories_removes_only_after_local_owner_dies(tmp_path, monkeypatch):
    with subprocess.Popen([sys.executable, "-c", OWNER_SCRIPT], cwd=tmp_path) as owner:
        try:
            assert os.WSTOPSIG(os.waitpid(owner.pid, os.WUNTRACED)[1]) == signal.SIGSTOP
            remove_abandoned_directories(tmp_path)
            assert len(list(tmp_path.rglob("rounds.csv"))) == 1
        finally:
            owner.kill()
    with monkeypatch.context() as patch:
        patch.setattr("platform.node", lambda: "another-host")
        remove_abandoned_directories(tmp_path)
    assert len(list(tmp_path.rglob("rounds.csv"))) == 1
    remove_abandoned_directories(tmp_path)
    assert not list(tmp_path.iterdir())


def test_remove_abandoned_directories_keeps_own_and_similarly_named_directories(tmp_path):
    user_file = write_file(tmp_path / ".swarm-mine.partial" / "notes.txt", "mine")
    with create_scratch_directory(tmp_path) as directory:
        remove_abandoned_directories(tmp_path)
        assert directory.is_dir()
    assert sorted(tmp_path.rglob("*")) == [user_file.parent, user_file]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_scratch_lock_survives_forked_workers(tmp_path):
    script = """
import pathlib
from swarm.parallel import ProcessPool
from swarm.scratch import create_scratch_directory, remove_abandoned_directories

with create_scratch_directory(pathlib.Path()) as directory:
    with ProcessPool(1, fork_initializer=int) as pool:
        pool.submit(remove_abandoned_directories, pathlib.Path()).result()
    remove_abandoned_directories(pathlib.Path())
    assert directory.is_dir()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=60)
