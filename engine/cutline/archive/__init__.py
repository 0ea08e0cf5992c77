"""Archives boards and periods as Parquet files, in a directory or on S3."""

from cutline.archive.restore_archive import Restored, restore
from cutline.archive.write_archive import Archived, archive, release

__all__ = ["Archived", "Restored", "archive", "release", "restore"]
