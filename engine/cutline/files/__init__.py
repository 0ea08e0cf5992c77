"""Import and export of score files. DuckDB is imported only to read a file or to write Parquet."""

from cutline.errors import ImportOverlap, ImportStopped
from cutline.files.file_export import export_file
from cutline.files.file_import import import_file, import_frame
from cutline.files.report import ImportReport
from cutline.formats.spec import FileSpec, Limits
from cutline.formats.staged_table import Staged, stage
from cutline.formats.writers import write_parquet, write_rows

__all__ = [
    "FileSpec",
    "ImportOverlap",
    "ImportReport",
    "ImportStopped",
    "Limits",
    "Staged",
    "export_file",
    "import_file",
    "import_frame",
    "stage",
    "write_parquet",
    "write_rows",
]
