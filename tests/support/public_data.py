"""Public data sets, which the repository does not hold. Tests that read them skip where they are absent."""

from pathlib import Path

import pytest

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"

requires_public_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="the public data files are not beside the repository"
)
