"""Everything else that a user waits for, uncached and each timed once.

python benchmarks/waits.py [commands] [data] [attacks] [defenses] [memory]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import swarm
from swarm.scenario import ScenarioFile
from swarm.scenario.shipped import find_scenario_file

SWARM, PYTHON = [Path(sys.executable).with_name("swarm")], [sys.executable, "-c"]
GRID = ScenarioFile.from_source("attacks-vs-defenses").raw_config


def time_command(label, *command):
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{label} failed")
    print(f"{label:<44}{time.perf_counter() - started:7.1f} s{usage.ru_maxrss / 1024:7.0f} MiB", flush=True)


def time_commands():
    time_command("swarm --help", *SWARM, "--help")
    time_command("swarm check demo", *SWARM, "check", "demo")
    time_command("swarm run demo", *SWARM, "run", "demo", "--no-cache")
    time_command("swarm.run('demo')", *PYTHON, "import swarm; swarm.run('demo', cache=False)")
    time_command(
        "pytest, on the demo", sys.executable, "-m", "pytest", shutil.copy(find_scenario_file("demo"), ".")
    )
    Path("long.toml").write_text('model = { kind = "none", size = "1MB" }\nnetwork.nodes = 4')
    for rounds in (1000, 10_000):
        time_command(
            f"run {rounds:,} timing-only rounds",
            *SWARM,
            "run",
            "long.toml",
            f"--set=rounds={rounds}",
            f"--out={rounds}",
        )
        for command in ("verify", "report"):
            time_command(f"swarm {command}, {rounds:,} blocks", *SWARM, command, str(rounds))


def time_data_loading():
    for name in ("digits", "mnist", "cifar10", "news"):
        time_command(f"load {name}", *PYTHON, f"from swarm.learning.data import builtin; builtin.{name}()")


def time_attacks():
    """A round of `attacks-vs-defenses` under FedAvg, on one core."""
    for case in GRID["cases"]:
        attack = case["attacks"][0] | {"rounds": {"from": 1}}
        seconds = statistics.median(
            _run_grid_scenario({"rounds": 4, "attacks": [attack]}).read_round_column("wall_seconds")[1:]
        )
        print(f"{case['name']:<30}{seconds:7.2f} s a round", flush=True)


def time_defenses():
    """The defense's own part of such a round, late enough for its memory to be full. Nobody attacks."""
    for steps in GRID["sweep"]["defenses"]:
        result = _run_grid_scenario({"rounds": 14, "defenses": steps, "data.test_samples": 100})
        seconds = statistics.median(result.read_round_column("defense_wall_seconds")[-3:])
        print(f"{' + '.join(step['kind'] for step in steps):<30}{1000 * seconds:7.1f} ms a round", flush=True)


def measure_memory():
    for rounds, nodes in ((20, 100), (200, 100), (20, 1000)):
        overrides = {"rounds": rounds, "network.nodes": nodes, "model.kind": "mlp"}
        script = f"import swarm; swarm.run('speed-mnist', {overrides}, cache=False, workers=1)"
        time_command(f"an MLP on MNIST, {rounds} rounds, {nodes} nodes", *PYTHON, script)


def _run_grid_scenario(overrides):
    single_run = {"sweep": {}, "cases": [], "twin": False}
    return swarm.run("attacks-vs-defenses", single_run | overrides, cache=False, workers=1)


if __name__ == "__main__":
    parts = {
        "commands": time_commands,
        "data": time_data_loading,
        "memory": measure_memory,
        "attacks": time_attacks,
        "defenses": time_defenses,
    }
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["SWARM_CACHE"] = f"{directory}/cache"
        for name in sys.argv[1:] or parts:
            parts[name]()
