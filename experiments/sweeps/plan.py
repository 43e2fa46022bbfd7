"""The tasks of a sweep. Every point is validated before any point runs."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from swarm.config.errors import ScenarioError
from swarm.config.plugins import Plugin
from swarm.experiments.sweeps.job import SerializedRun, iter_files
from swarm.experiments.sweeps.marker import compute_identity
from swarm.fingerprint import compute_source_digest
from swarm.ledger.encoding import compute_digest
from swarm.results import filenames
from swarm.results.inventory import RunFiles
from swarm.scenario import Scenario, ScenarioFile
from swarm.scenario.expectations import Expectation
from swarm.scenario.grid import SweepPoint
from swarm.scenario.sections.defenses import UnmetPreconditionError
from swarm.simulation import SimulationSetup
lazy from swarm.learning.setup import create_training_context

_DATA_DEPENDENT_SECTIONS = ("data", "model", "attacks", "privacy", "trace")
_TRAINING_SECTIONS = ("data", "model", "training", "privacy")


@dataclass(frozen=True, eq=False)
class SweepTask:
    name: str
    """The name of the point's directory."""
    point: SweepPoint
    skip_reason: str | None = None
    serialized_run: SerializedRun | None = None
    run_files: RunFiles | None = None
    expectations: tuple[Expectation, ...] = ()
    cache_group: str | None = None
    """Points of one group start with the same training, and so can share cached rounds."""
    may_use_gpu: bool = False

    @property
    def scenario_text(self) -> str:
        """The point's scenario.toml, or "" if it is skipped."""
        return self.run_files.scenario_text if self.run_files else ""


class SweepPlan:
    def __init__(self, file: ScenarioFile, points_without_data: Collection[SweepPoint] = ()) -> None:
        """Validate every point of `file`, or raise `ScenarioError`.

        The data of `points_without_data` is neither validated nor fingerprinted. That is only for a caller
        that loads it anyway, and does not execute the plan.
        """
        self.file = file
        self.runs_user_code = False
        self.notes: dict[str, None] = {}
        """The distinct topology notes and protocol risks of the points, in order."""
        self._points_without_data = points_without_data
        self._input_digests: dict[str, str] = {}
        self._ignored_keys_by_point: list[set[str]] = []
        self.tasks = [
            self._create_task(filenames.format_point_name(point_number), point)
            for point_number, point in enumerate(file.points, start=1)
        ]
        if all(task.skip_reason for task in self.tasks):
            file.resolve_scenario(file.points[0])  # raises the reason for skipping it

    @property
    def ignored_keys(self) -> list[str]:
        """The keys of the file that, after the overrides, have no effect in any point."""
        return sorted(set.intersection(*self._ignored_keys_by_point))

    def compute_identity(self) -> str:
        """Return a digest of the points' labels and scenario texts, which does not cover input files."""
        return compute_identity(
            (task.point.label, task.scenario_text, task.skip_reason) for task in self.tasks
        )

    def compute_fingerprint(self) -> str:
        """Return a digest of the software and the inputs.

        Plans of equal identity and fingerprint give equal results, unless they run user code.
        """
        library_versions = [version(name) for name in ("torch", "numpy", "scipy", "networkx")]
        input_digests = sorted(self._input_digests.values())
        return compute_digest([compute_source_digest(), library_versions, input_digests])[:32]

    def _create_task(self, name: str, point: SweepPoint) -> SweepTask:
        with add_point_label(point):
            try:
                scenario = self.file.resolve_scenario(point)
                config = scenario.to_dict()
                if point not in self._points_without_data:
                    self._validate_and_hash_data(name, scenario, config)
                serialized_run = SerializedRun.from_scenario(scenario)
            except UnmetPreconditionError as error:
                return SweepTask(name, point, skip_reason=f"{error.key}: {error.message}")
        input_paths = (*scenario.network.files, *serialized_run.input_paths)
        self._hash_input_files(name, input_paths, scenario.network.attachments)
        self.runs_user_code |= _has_user_plugin(scenario)
        self._ignored_keys_by_point.append(set(scenario.ignored_keys))
        self.notes |= dict.fromkeys(scenario.topology.notes)
        if scenario.byzantine_nodes or scenario.faults:
            timing_setup = SimulationSetup(replace(scenario, data=None))
            self.notes |= dict.fromkeys(timing_setup.protocol.describe_risks(only_notable=True))
        return SweepTask(
            name,
            point,
            serialized_run=serialized_run,
            run_files=RunFiles.from_scenario(scenario, self.file),
            expectations=scenario.expectations,
            cache_group=repr([scenario.seed, *map(config.get, _TRAINING_SECTIONS)])
            if scenario.data
            else None,
            may_use_gpu=bool(scenario.data) and scenario.training.device != "cpu",
        )

    def _validate_and_hash_data(self, name: str, scenario: Scenario, config: dict[str, Any]) -> None:
        """Load the data to validate the keys that depend on it, once per distinct value of those keys."""
        sections = (*_DATA_DEPENDENT_SECTIONS, *["defenses"] * bool(scenario.membership_attacks))
        input_key = repr([len(scenario.topology.members), *map(config.get, sections)])
        if scenario.data and scenario.model.builder and input_key not in self._input_digests:
            context = create_training_context(scenario, scenario.data, scenario.model.builder)
            _ = context.model  # validates the model and `model.initial`
            self._input_digests[input_key] = name + context.dataset.compute_digest()

    def _hash_input_files(self, name: str, paths: Iterable[Path], attachments: dict[str, bytes]) -> None:
        for path in paths:
            if str(path) not in self._input_digests:
                file_hashes = [_hash_bytes(file.read_bytes()) for file in iter_files(path)]
                self._input_digests[str(path)] = name + compute_digest(file_hashes)
        for filename, content in attachments.items():
            self._input_digests[name + filename] = name + _hash_bytes(content)


@contextmanager
def add_point_label(point: SweepPoint) -> Iterator[None]:
    """Append the label of `point`, if it has one, to the message of a `ScenarioError`."""
    try:
        yield
    except ScenarioError as error:
        error.message += f" (at {point.label})" if point.label else ""
        raise


def _has_user_plugin(scenario: Scenario) -> bool:
    plugins = [
        scenario.data and scenario.data.loader,
        scenario.model.builder,
        scenario.network.source.origin,
        scenario.protocol.election,
        *(defense.plugin for defense in scenario.defenses),
        *(attack.plugin for attack in scenario.attacks),
        *(attack.method for attack in scenario.membership_attacks),
    ]
    return any(isinstance(plugin, Plugin) and not plugin.is_builtin for plugin in plugins)


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
