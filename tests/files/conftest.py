import pytest

from support.import_sources import Importer


@pytest.fixture
def importer(db, tmp_path):
    return Importer(db, tmp_path)
