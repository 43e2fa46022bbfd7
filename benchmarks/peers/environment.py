"""The peers' virtual environment, and a network namespace for them that has only loopback (Linux)."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

PEER_REQUIREMENTS = ("flwr[simulation]==1.42.0", "pfl==0.6.0", "byzfl==0.0.11")
PYTHON = os.environ.get("SWARM_PEERS_PYTHON") or "python3.12"  # pfl takes no later one
PEERS_DIRECTORY = Path(os.environ.get("SWARM_PEERS") or user_cache_path("swarmscope-peers"))
OFFLINE_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to 127.0.0.1
}
NAMESPACE_PREFIX = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


def install_peers() -> None:
    """Install the peers with Swarmscope's version of torch, unless they are installed already."""
    requirements, record_path = (
        [*PEER_REQUIREMENTS, f"torch=={version('torch').partition('+')[0]}"],
        PEERS_DIRECTORY / "installed",
    )
    if not (record_path.exists() and record_path.read_text().split() == requirements):
        subprocess.run([PYTHON, "-m", "venv", PEERS_DIRECTORY], check=True)
        subprocess.run([PEERS_DIRECTORY / "bin/pip", "install", "--quiet", *requirements], check=True)
        record_path.write_text("\n".join(requirements))


def run_module(module: str, *arguments: object, in_peer_environment: bool = True):
    """Run `module` of `benchmarks/` in a new process, and return its last line of output, parsed as JSON."""
    python = [*NAMESPACE_PREFIX, PEERS_DIRECTORY / "bin/python"] if in_peer_environment else [sys.executable]
    environment = os.environ | OFFLINE_ENVIRONMENT | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    process = subprocess.run(
        [*python, "-m", module, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(f"{module} failed:\n{process.stderr[-3000:]}")
    return json.loads(process.stdout.splitlines()[-1])
