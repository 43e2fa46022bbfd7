"""A sweep point, serialized so that any process on any host can run it. User code is pickled by value."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import cloudpickle

from swarm.config.errors import ScenarioError
from swarm.experiments.runner import simulate_and_write_results
from swarm.fingerprint import compute_source_digest
from swarm.network import build_topology
from swarm.scenario import Scenario
from swarm.scratch import create_temporary_directory
from swarm.simulation import SimulationSetup

FileContents = dict[str, bytes]
"""The content of each file, by relative path."""
PointOutcome = FileContents | str
"""The result files of a point, or its error message."""


@dataclass(frozen=True)
class SerializedRun:
    pickled_scenario: bytes
    input_paths: tuple[Path, ...]
    """The files and directories that are read only at run time."""
    source_digest: str

    @classmethod
    def from_scenario(cls, scenario: Scenario) -> Self:
        try:  # the worker rebuilds the topology from the network config, which is far smaller
            pickled_scenario = cloudpickle.dumps(vars(scenario) | {"topology": None})
        except Exception as error:
            hint = "open files, locks and connections inside its functions, not at module level"
            raise ScenarioError("", f"a plug-in cannot be sent to workers ({error}); {hint}") from error
        paths = (scenario.data.path if scenario.data else None, scenario.model.initial_path)
        return cls(pickled_scenario, tuple(filter(None, paths)), compute_source_digest())

    def execute_run(self, worker_count: int | None, use_cache: bool, *inputs: FileContents) -> PointOutcome:
        """`inputs` are the contents of `input_paths`, for a host without the client's file system."""
        start_time = time.perf_counter()
        if self.source_digest != compute_source_digest():
            return "the worker has another version of Swarmscope; install the same one everywhere"
        try:
            with create_temporary_directory() as directory:
                local_paths = {
                    path: _write_files(files, directory / str(index)) / path.name
                    for index, (path, files) in enumerate(zip(self.input_paths, inputs, strict=False))
                }
                (output_directory := directory / "run").mkdir()
                setup = SimulationSetup(self._load_scenario(local_paths), worker_count, use_cache)
                simulate_and_write_results(output_directory, setup, start_time)
                return {file.name: file.read_bytes() for file in output_directory.iterdir()}
        except ScenarioError as error:
            return str(error)
        except (Exception, SystemExit) as error:
            return f"{type(error).__name__}: {error}"

    def _load_scenario(self, local_paths: dict[Path, Path]) -> Scenario:
        """`local_paths` maps each input path on the client to its copy on this host."""
        fields: dict[str, Any] = cloudpickle.loads(self.pickled_scenario)
        fields["topology"] = build_topology(fields["network"], fields["seed"])
        if fields["data"] and fields["data"].path in local_paths:
            fields["data"] = replace(fields["data"], path=local_paths[fields["data"].path])
        if fields["model"].initial_path in local_paths:
            fields["model"] = fields["model"].replace_initial_path(local_paths[fields["model"].initial_path])
        return Scenario(**fields)


def iter_files(path: Path) -> Iterator[Path]:
    """Yield `path` if it is a file, or else every file under it, in sorted order."""
    return (file for file in (sorted(path.rglob("*")) if path.is_dir() else [path]) if file.is_file())


def read_files(path: Path) -> FileContents:
    """Return the contents of the file or directory `path`, by path relative to its parent."""
    return {file.relative_to(path.parent).as_posix(): file.read_bytes() for file in iter_files(path)}


def _write_files(files: FileContents, directory: Path) -> Path:
    """Write `files` under `directory`, and return `directory`."""
    for relative_path, content in files.items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_bytes(content)
    return directory
