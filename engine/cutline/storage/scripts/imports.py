"""The script that writes a board's import history."""

import msgspec

from cutline.storage.import_records import RECORD_PREFIX, REVISION_FIELD, ImportRecord
from cutline.storage.keys import Shard
from cutline.storage.scripts.script import LuaScript
from cutline.transport.effects import Op
from cutline.transport.session import Session

RECORD_IMPORT = LuaScript("catalog/record_import")


def record_import(
    session: Session, shard: Shard, record: ImportRecord, expected_revision: int | None
) -> Op[bool]:
    """Store `record`. Return False if `expected_revision` is given and differs from the history's."""
    expected = "" if expected_revision is None else expected_revision
    arguments = REVISION_FIELD, expected, RECORD_PREFIX + record.job, msgspec.json.encode(record)
    call = RECORD_IMPORT.build_call(shard.slot, [shard.metadata_key], *arguments)
    return bool((yield from session.executor.execute(call)))
