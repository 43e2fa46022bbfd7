"""A built package works outside the checkout. Its dependencies come from this environment."""

import os
import shutil
import sysconfig

import pytest
from commands import ROOT, run_shell, write_file

PACKAGE_DIRECTORIES = ("swarm", "ledger", "defenses", "attacks", "experiments")
GIT_COMMIT = (
    "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm copy"
)
INSTALL_COMMANDS = {
    "wheel": "pip wheel -q --no-deps ./source && pip install -q --no-deps --target site swarmscope-*.whl",
    "git": f'(cd source && {GIT_COMMIT}) && pip install -q --no-deps --target site "git+file://$PWD/source"',
}


@pytest.mark.parametrize("method", INSTALL_COMMANDS)
def test_installed_package_runs_demo_beside_user_modules_of_same_name(tmp_path, method):
    for name in PACKAGE_DIRECTORIES:
        shutil.copytree(ROOT / name, tmp_path / "source" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path / "source")
    process = run_shell(INSTALL_COMMANDS[method], tmp_path)
    assert process.returncode == 0, process.stderr
    shutil.rmtree(tmp_path / "source")
    assert {path.name for path in (tmp_path / "site").iterdir() if "dist-info" not in path.name} == {
        "bin",
        "swarm",
    }
    write_file(tmp_path / "user" / "attacks.py", "IS_USERS = True")
    write_file(tmp_path / "user" / "experiments" / "__init__.py", "IS_USERS = True")
    script = "import attacks, experiments, swarm; "
    script += "print(attacks.IS_USERS, experiments.IS_USERS, swarm.attacks.__file__)"
    # Without `site`, Python cannot find the editable install.
    python_path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    process = run_shell(
        f'python -S -c "{script}"; python -S ../site/bin/swarm run demo',
        tmp_path / "user",
        PYTHONPATH=python_path,
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(f"True True {tmp_path / 'site'}")
    assert "Ledger verified: 30 blocks" in process.stdout
