"""Imports a user's plug-in from a "file.py:name" or "module:name" reference."""

import __future__

import hashlib
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import cloudpickle

from swarm.config.errors import ScenarioError, format_suggestion

_MODULE_PREFIX = "swarm_plugin_"


def load_reference(reference: str, directory: Path, key: str) -> tuple[Any, str]:
    """Return the callable that `reference` names, and `reference` with its path resolved in `directory`."""
    location, _, name = reference.rpartition(":")
    if location.endswith(".py"):
        location = str((directory / Path(location).expanduser()).resolve())
        if not Path(location).is_file():
            raise ScenarioError(key, f"there is no file {location}; paths are relative to the scenario")
    try:
        is_file = location.endswith(".py")
        with _isolate_imports(Path(location).parent if is_file else directory):
            module = _execute_file(Path(location)) if is_file else importlib.import_module(location)
    except Exception as error:
        raise ScenarioError(key, f"importing {location} failed: {type(error).__name__}: {error}") from error
    if not callable(getattr(module, name, None)):
        callable_names = [attribute for attribute, value in vars(module).items() if callable(value)]
        raise ScenarioError(key, f"{location} defines no {name!r}; {format_suggestion(name, callable_names)}")
    return getattr(module, name), f"{location}:{name}"


@contextmanager
def _isolate_imports(directory: Path) -> Iterator[None]:
    """Make the modules in `directory` importable, and remove them from `sys.modules` on exit.

    Two scenarios can then each have a `utils.py`, edits are always reloaded, and the modules are pickled
    by value for worker processes.
    """
    previous_modules, previous_bytecode_flag = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(directory))
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    # A lazy import cannot be pickled, and would resolve after `directory` has left `sys.path`.
    previous_filter = sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: not _is_user_module(importer or "", directory))
    try:
        yield
    finally:
        sys.set_lazy_imports_filter(previous_filter)
        sys.path.remove(str(directory))
        sys.dont_write_bytecode = previous_bytecode_flag
        for name in set(sys.modules) - previous_modules:
            root_path = directory / name.partition(".")[0]
            module_path = Path(getattr(sys.modules[name], "__file__", None) or "")
            if root_path.name != "swarm" and (
                module_path == root_path.with_suffix(".py") or module_path.is_relative_to(root_path)
            ):
                del sys.modules[name]


def _is_user_module(module_name: str, directory: Path) -> bool:
    root_path = directory / module_name.partition(".")[0]
    is_in_directory = root_path.name != "swarm" and (root_path.is_dir() or Path(f"{root_path}.py").is_file())
    return is_in_directory or module_name.startswith(_MODULE_PREFIX)


def _execute_file(path: Path) -> ModuleType:
    """Compile the current source: Python's bytecode cache can miss an edit made within a second."""
    module_name = _MODULE_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12]
    module = module_from_spec(cast(ModuleSpec, spec_from_file_location(module_name, path)))
    sys.modules[module.__name__] = module
    # Annotations stay strings, since pickling would otherwise evaluate names imported under TYPE_CHECKING.
    flags = __future__.annotations.compiler_flag
    exec(compile(path.read_bytes(), path, "exec", flags, dont_inherit=True), vars(module))
    cloudpickle.register_pickle_by_value(module)  # worker processes cannot import it by name
    return module
