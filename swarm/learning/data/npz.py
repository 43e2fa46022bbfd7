"""Reads a data set saved with `numpy.savez`."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from swarm.learning.data.dataset import ARRAY_NAMES, MAX_BYTES, DataError


def read_npz(path: Path) -> dict[str, Any]:
    """The arrays x_train, y_train, x_test and y_test. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"its uncompressed size is over the limit of {MAX_BYTES // 2**30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            return {name.lower(): arrays[name] for name in arrays if name.lower() in ARRAY_NAMES}
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} cannot be read ({error}); save plain arrays with numpy.savez") from None
