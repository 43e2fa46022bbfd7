"""Identifies a version of this package's source, for cache keys, resumed sweeps and remote workers."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# A checkout keeps these beside `swarm`, where they are symlinks, or text files if Git makes no symlinks.
_LINKED_PACKAGES = ("attacks", "defenses", "ledger")


@cache
def compute_source_digest() -> str:
    """Return a SHA-256 digest of all the source that can change a result."""
    root = Path(__file__).parent
    subpackages = {path.parent.name for path in root.glob("*/__init__.py")} - {"experiments"}
    files = {file.name: file for file in root.glob("*.py")}
    for package in subpackages.union(_LINKED_PACKAGES):
        directory = _locate_package(f"swarm.{package}")
        files |= {
            f"{package}/{file.relative_to(directory).as_posix()}": file for file in directory.rglob("*.py")
        }
    hashes = (
        name.encode() + hashlib.sha256(file.read_bytes()).digest() for name, file in sorted(files.items())
    )
    return hashlib.sha256(b"".join(hashes)).hexdigest()


def _locate_package(name: str) -> Path:
    """Return the directory that Python imports the package `name` from, without importing it."""
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"package {name} was not found; install Swarmscope with pip", name=name)
    return Path(spec.origin).parent
