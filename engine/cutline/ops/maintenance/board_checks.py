"""The board checks of `cutline doctor`: the revisions of the shards, and the lag of the regions."""

from cutline.errors import CutlineError
from cutline.ops.core import replication_status, revisions
from cutline.ops.core.handle import BoardHandle
from cutline.storage import definition
from cutline.storage.keys import CatalogKeys
from cutline.transport.diagnosis import Finding
from cutline.transport.effects import Op, build_command
from cutline.transport.session import Session

_LAG_WARNING_S = 60


def diagnose_boards(session: Session) -> Op[list[Finding]]:
    """Check every board. This only reads, and also works on servers that `connect` would refuse."""
    catalog, findings = CatalogKeys(session.prefix), []
    (flat_reply,) = yield from session.executor.try_execute_all(
        [build_command(catalog.slot, "HGETALL", catalog.boards)]
    )
    if isinstance(flat_reply, Exception):
        return [Finding(None, "boards", "unknown", f"the boards could not be listed: {flat_reply}")]
    region_findings: list[Finding] = []
    for name, stored in zip(flat_reply[::2], flat_reply[1::2], strict=True):
        try:
            problem = yield from _find_revision_problem(
                handle := BoardHandle(session, definition.decode_definition(name.decode(), stored))
            )
            region_findings += yield from _check_regions(handle)
        except CutlineError as error:
            problem = str(error)
        if problem:
            findings.append(Finding(None, "boards", "fail", problem))
    success = Finding(
        None, "boards", "ok", f"the shards of all {len(flat_reply) // 2:,} agree with the catalog"
    )
    return (findings or [success]) + region_findings


def _check_regions(handle: BoardHandle) -> Op[list[Finding]]:
    findings = []
    if handle.options.regions:
        yield from handle.session.ensure_ready()
    for other in (yield from replication_status.describe_regions(handle)):
        is_lagging = (
            other.lag_seconds > _LAG_WARNING_S
            or other.backlog > handle.options.relay_limit * len(handle.shards) / 2
        )
        message = f"board {handle.name!r}: region {other.name} {other.describe_status()}"
        findings.append(
            Finding(None, "regions", "fail" if other.broken else "warn" if is_lagging else "ok", message)
        )
    return findings


def _find_revision_problem(handle: BoardHandle) -> Op[str | None]:
    shard_revisions = yield from revisions.read_revisions(handle, handle.shards)
    if set(shard_revisions) == {handle.definition.revision}:
        return None
    # The catalog changes before the shards, so reading it last cannot make a shard seem ahead of it.
    yield from revisions.reload_definition(handle)
    if not all(shard_revisions):
        return f"a shard of board {handle.name!r} has lost its keys; restore it from a backup"
    if max(shard_revisions) > handle.definition.revision:
        return f"the catalog has lost a change to board {handle.name!r}: run the promoter once"
    return None
