"""A sweep's output directory. Each point is published atomically, so the sweep can resume.

Invariants: finished points are deleted only with `force`, and then only the files that the sweep wrote.
All points in one directory are results of the same inputs and code.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock, Timeout

from swarm.config.errors import ScenarioError
from swarm.experiments.runner import write_missing_report
from swarm.experiments.sweeps.job import FileContents, PointOutcome
from swarm.experiments.sweeps.marker import SweepMarker, compute_checksum
from swarm.experiments.sweeps.plan import SweepPlan, SweepTask
from swarm.results import filenames
from swarm.results.inventory import is_regular_file, is_report, list_run_files
from swarm.results.output_directory import (
    generate_numbered_paths,
    has_equal_results,
    is_empty_directory,
    move_run,
    reject_collisions,
    reject_overwritten_inputs,
)
from swarm.scratch import create_scratch_directory, remove_abandoned_directories

_TABLE_FILENAMES = (filenames.SWEEP, filenames.RESULTS, filenames.MEANS)
_LOCK_FILENAME = ".lock"
_FORCE_HINT = "choose a new directory, or add --force to replace them"

ResumeMode = Literal["restart", "resume", "compare"]
"""Whether finished points are deleted, reused, or run again and kept if their results are equal."""


class SweepDirectory:
    def __init__(self, plan: SweepPlan, path: Path, force: bool, use_cache: bool) -> None:
        """Raise `ScenarioError` unless `plan` may be written to `path`. This changes no file."""
        self.path, self._plan, self._force, self._use_cache = path.resolve(), plan, force, use_cache
        self._marker = SweepMarker(plan.compute_identity(), plan.compute_fingerprint(), len(plan.tasks))
        self._mode: ResumeMode = "restart"
        self._check_directory()

    @classmethod
    def select_directory(cls, plan: SweepPlan, path: Path | None, force: bool, use_cache: bool) -> Self:
        """Without `path`, select the first of runs/NAME, runs/NAME-2, ... that is empty or can be resumed."""
        if path is not None:
            return cls(plan, path, force, use_cache)
        for candidate in generate_numbered_paths(Path("runs", plan.file.name)):
            if is_empty_directory(candidate) or not (force or _is_complete(candidate)):
                with suppress(ScenarioError):
                    if (directory := cls(plan, candidate, False, use_cache))._mode != "compare":
                        return directory
        raise AssertionError("generate_numbered_paths is infinite")

    @contextmanager
    def open_for_writing(self) -> Iterator[None]:
        """Lock the directory and, unless the sweep resumes, delete the stored sweep's results."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK_FILENAME).acquire(timeout=0)
        except Timeout:
            reason = f"another sweep, running or suspended, is writing in {self.path}"
            raise ScenarioError("--out", f"{reason}; stop it, or choose a new directory") from None
        with lock:
            self._check_directory()  # another sweep may have written here since the first check
            remove_abandoned_directories(self.path)
            if self._mode == "restart":
                self._delete_results()
            yield

    def has_current_results(self, task: SweepTask) -> bool:
        """Return whether the stored results of `task` are known to be current."""
        return self._mode == "resume" and self._is_finished(task)

    def list_tasks_to_compare(self) -> list[SweepTask]:
        """Return the finished points that may be stale, as the user's code may import or read anything."""
        return list(filter(self._is_finished, self._plan.tasks)) if self._mode == "compare" else []

    def compare_point(self, task: SweepTask, outcome: PointOutcome) -> None:
        """Raise `ScenarioError` unless `outcome` repeats the stored results of `task`."""
        if isinstance(outcome, str):
            reason = f"now fails ({outcome})"
        else:
            with self._stage_point(task, outcome) as staging_directory:
                if has_equal_results(staging_directory, self.path / task.name):
                    return
            reason = "now gives different results"
        raise ScenarioError(
            "--out", f"{self.path} holds finished points, and {task.name} {reason}; {_FORCE_HINT}"
        )

    def add_point(self, task: SweepTask, files: FileContents) -> None:
        directory = self.path / task.name
        with self._stage_point(task, files) as staging_directory:
            reject_collisions([directory / file.name for file in staging_directory.iterdir()], [])
            move_run(staging_directory, directory)
        write_missing_report(directory)

    def add_tables(self, texts_by_filename: dict[str, str]) -> None:
        """The record goes last, since it marks the sweep as complete."""
        for task in filter(self._is_finished, self._plan.tasks):
            write_missing_report(self.path / task.name)
        with create_scratch_directory(self.path) as staging_directory:
            for name, text in texts_by_filename.items():
                (staging_directory / name).write_text(text, encoding="utf-8", newline="")
            self._delete_tables()
            checksums = {name: compute_checksum(staging_directory / name) for name in texts_by_filename}
            replace(self._marker, table_checksums=checksums).write_file(self.path)
            for name in reversed(_TABLE_FILENAMES):
                (staging_directory / name).replace(self.path / name)
        write_missing_report(self.path)

    @contextmanager
    def _stage_point(self, task: SweepTask, files: FileContents) -> Iterator[Path]:
        files = files | {filenames.SCENARIO: task.scenario_text.encode()}  # with the client's paths
        with create_scratch_directory(self.path) as staging_directory:
            for name, content in files.items():
                (staging_directory / Path(name).name).write_bytes(content)
            yield staging_directory

    def _is_finished(self, task: SweepTask) -> bool:
        directory = self.path / task.name
        summary_path, scenario_path = directory / filenames.SUMMARY, directory / filenames.SCENARIO
        has_files = summary_path.is_file() and scenario_path.is_file()
        return has_files and scenario_path.read_bytes() == task.scenario_text.encode()

    def _check_directory(self) -> None:
        if is_empty_directory(self.path, [_LOCK_FILENAME]):
            self._mode = "restart"
            return
        self._mode = self._choose_mode()
        if self._mode != "restart":
            self._reject_incomplete_points()
        replaced_files = self._list_table_files() + (
            self._list_point_files() if self._mode == "restart" else []
        )
        reject_overwritten_inputs(
            replaced_files, *(task.run_files for task in self._plan.tasks if task.run_files)
        )
        new_files = [self.path / name for name in _TABLE_FILENAMES]
        for task in self._plan.tasks:
            if task.run_files and (self._mode == "restart" or not self._is_finished(task)):
                directory = self.path / task.name
                result_files = [directory / name for name in task.run_files.output_filenames]
                new_files += result_files if directory.is_dir() else [directory]
        reject_collisions(new_files, replaced_files)

    def _reject_incomplete_points(self) -> None:
        """Raise `ScenarioError` if a result file of a finished point has been deleted."""
        for task in filter(self._is_finished, self._plan.tasks):
            for filename in task.run_files.output_filenames if task.run_files else ():
                if not (path := self.path / task.name / filename).is_file():
                    hint = f"move or delete {task.name} to run that point again, or add --force to run all"
                    raise ScenarioError("--out", f"{path} is missing from a finished point; {hint}")

    def _choose_mode(self) -> ResumeMode:
        if not (stored_marker := SweepMarker.from_directory(self.path)):
            raise ScenarioError(
                "--out", f"{self.path} is not empty and holds no sweep; choose a new directory"
            )
        if self._force:
            return "restart"
        if stored_marker.identity != self._marker.identity:
            raise ScenarioError("--out", f"{self.path} holds another sweep's results; {_FORCE_HINT}")
        if not self._list_point_files():
            return "restart"
        if stored_marker.fingerprint != self._marker.fingerprint:
            reason = "holds finished points of other input files, or of other versions of the software"
            raise ScenarioError("--out", f"{self.path} {reason}; {_FORCE_HINT}")
        if _is_complete(self.path) and (self._plan.runs_user_code or not self._use_cache):
            raise ScenarioError("--out", f"{self.path} holds earlier results; {_FORCE_HINT}")
        return "compare" if self._plan.runs_user_code else "resume"

    def _list_point_files(self) -> list[Path]:
        """Return the files of the stored sweep's points. A directory with a similar name is the user's."""
        stored_marker, points = SweepMarker.from_directory(self.path) or self._marker, _read_points(self.path)
        point_numbers = range(1, (stored_marker.point_count or len(points or self._plan.tasks)) + 1)
        directories = [self.path / name for name in map(filenames.format_point_name, point_numbers)]
        if points and _is_complete(self.path):
            directories = [
                path for path, point in zip(directories, points, strict=False) if point.get("folder")
            ]
        return list(chain.from_iterable(map(list_run_files, directories)))

    def _list_table_files(self) -> list[Path]:
        """Return the stored sweep's tables and report: without `force`, only tables that are unedited."""
        checksums = (SweepMarker.from_directory(self.path) or self._marker).table_checksums
        has_record = bool(_read_points(self.path))
        tables = [
            path
            for path in filter(is_regular_file, (self.path / name for name in _TABLE_FILENAMES))
            if compute_checksum(path) == checksums.get(path.name)
            or (self._force and (has_record or path.name in checksums))
        ]
        return tables + list(filter(is_report, [self.path / filenames.REPORT]))

    def _delete_tables(self) -> None:
        table_files = self._list_table_files()
        reject_collisions([self.path / name for name in _TABLE_FILENAMES], table_files)
        for file in table_files:
            file.unlink()

    def _delete_results(self) -> None:
        if stored_marker := SweepMarker.from_directory(self.path):
            point_files = self._list_point_files()
            # Invalidate the fingerprint first, so that partly deleted points cannot be resumed.
            replace(stored_marker, fingerprint="0" * 32).write_file(self.path)
            for file in point_files:
                file.unlink()
            for directory in {file.parent for file in point_files}:
                with suppress(OSError):  # the user's files are in it
                    directory.rmdir()
            self._delete_tables()
        self._marker.write_file(self.path)


def _read_points(directory: Path) -> list[dict[str, Any]]:
    """Return the points in the record of the sweep in `directory`, or none if it has no readable record."""
    try:
        return [dict(point) for point in json.loads((directory / filenames.SWEEP).read_bytes())["points"]]
    except OSError, ValueError, LookupError, TypeError:
        return []


def _is_complete(directory: Path) -> bool:
    """A sweep with a failed point is incomplete, so that the point is tried again."""
    points = _read_points(directory)
    return bool(points) and all(point.get("status") != "error" for point in points)
