import shutil
import subprocess
import sys

from commands import ROOT

from swarm.fingerprint import compute_source_digest

LINKED_PACKAGES = ("attacks", "defenses", "ledger")
# Like an editable install, this finds the linked packages beside `swarm`.
SCRIPT = """
import pathlib, sys, swarm
swarm.__path__.append(str(pathlib.Path.cwd()))
from swarm.fingerprint import compute_source_digest
print(compute_source_digest())
for name in sys.argv[1:]:
    with open(name, "a") as file:
        file.write("# edited")
    compute_source_digest.cache_clear()
    print(compute_source_digest())
"""


def test_digest_covers_every_package_in_a_clone_without_symlinks(tmp_path):
    for package in ("swarm", *LINKED_PACKAGES):
        shutil.copytree(ROOT / package, tmp_path / package, True, shutil.ignore_patterns("__pycache__"))
    for link in [path for path in (tmp_path / "swarm").iterdir() if path.is_symlink()]:
        link.unlink()
        link.write_text(f"../{link.name}")
    edited_files = [
        f"{name}/__init__.py" for name in (*LINKED_PACKAGES, "attacks/membership", "swarm/learning")
    ]
    command = [sys.executable, "-S", "-c", SCRIPT, *edited_files]
    digests = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert digests[0] == compute_source_digest()
    assert len(set(digests)) == 1 + len(edited_files)
