import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
if not os.environ.get("SWARM_TEST_GPU"):  # `make test-gpu` sets it; all other tests are of the CPU
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def shared():
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the directory `shared` beside the checkout")
    return directory


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["SWARM_CACHE"] = str(tmp_path_factory.mktemp("cache"))
