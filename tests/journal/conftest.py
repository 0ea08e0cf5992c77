import pytest

from cutline.journal import Journal
from support.servers.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def sql(request, tmp_path):
    """Return the location of an empty journal database."""
    if request.param == "sqlite":
        return str(tmp_path / "journal.sqlite")
    return request.getfixturevalue("postgres").create_schema()


@pytest.fixture
def journal(db, sql):
    with Journal(db, sql) as opened:
        yield opened
