import tomllib

from commands import ROOT


def test_pyproject_lists_every_package():
    expected = {
        ".".join(["swarm", *path.parent.relative_to(ROOT).parts]).replace("swarm.swarm", "swarm")
        for directory in ("swarm", "attacks", "defenses", "experiments", "ledger")
        for path in (ROOT / directory).rglob("__init__.py")
    }
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert set(settings["tool"]["setuptools"]["packages"]) == expected
