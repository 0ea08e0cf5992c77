import pytest

from cutline import server


@pytest.fixture
def data_dir(tmp_path):
    yield tmp_path / "data"
    for server_directory in tmp_path.rglob("cutline-server"):
        server.stop(server_directory.parent)
