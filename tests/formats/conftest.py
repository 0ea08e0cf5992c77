import pytest

from cutline.errors import InvalidInput
from cutline.files import FileSpec, stage


@pytest.fixture
def read_rows(save_file):
    """Return a function that stages file content, a path or a stream, and returns the rows."""

    def read(file, name="scores.csv", limits=None, select="player, score", **options):
        file = save_file(file, name) if isinstance(file, str | bytes) else file
        with stage(file, FileSpec(**options), limits) as staged:
            return staged.space.sql.execute(f"SELECT {select} FROM staged ORDER BY row").fetchall()

    return read


@pytest.fixture
def get_error_message(read_rows):
    """Return a function that stages an invalid file and returns the error message."""

    def read_error_message(*args, **options):
        with pytest.raises(InvalidInput) as caught:
            read_rows(*args, **options)
        return str(caught.value)

    return read_error_message
