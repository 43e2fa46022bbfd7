"""Helpers that run the `swarm` command as a user would."""

import os
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from swarm.experiments.cli import app

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
TIMING_SCENARIO = 'rounds = 3\n[model]\nkind = "none"\nsize = "1MB"\n[network]\nnodes = 4\n'


def invoke_cli(*arguments):
    """Run the command in this process, which is fast. An uncaught exception fails the test."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run_shell(script, working_directory, **extra_environment):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | extra_environment
    return subprocess.run(
        ["bash", "-ec", script], cwd=working_directory, env=environment, capture_output=True, text=True
    )


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path
