"""Lists a board's banned players."""

from collections.abc import Sequence

from cutline.ops.core import cursors
from cutline.ops.core.handle import BoardHandle, BoardView
from cutline.ops.core.revisions import reload_definition
from cutline.ops.core.rows import rows_from_ids
from cutline.storage.codec.values import decode_id, encode_ids
from cutline.transport.effects import Op, build_command


def list_bans(view: BoardView) -> Op[list[str]]:
    encoded_ids: set[bytes] = set()
    for shard in view.handle.shards:
        encoded_ids.update(
            (yield from cursors.scan_all(view.handle.executor, shard.slot, "SSCAN", shard.bans_key))
        )
    yield from reload_definition(view.handle)  # A dropped board would seem to have none.
    return sorted(map(decode_id, encoded_ids))


def list_board_only_bans(view: BoardView) -> Op[list[str]]:
    """Return the board's own bans, without those that it only inherits from the database."""
    players, executor = set((yield from list_bans(view))), view.handle.executor
    for shard in view.handle.shards if players else ():
        players -= set(
            map(
                decode_id,
                (yield from cursors.scan_all(executor, shard.slot, "SSCAN", shard.inherited_bans_key)),
            )
        )
    return sorted(players)


def select_banned(handle: BoardHandle, players: Sequence[str]) -> Op[set[str]]:
    """Return the banned ones among `players`. Without any bans, it costs one small read per shard."""
    sizes = yield from handle.executor.execute_all(
        [build_command(s.slot, "SCARD", s.bans_key) for s in handle.shards]
    )
    if not any(sizes) or not players:
        return set()
    parts = {
        handle.shards[i]: part.columns["encoded_ids"]
        for i, part in rows_from_ids(handle, encode_ids(players)).group_by_shard().items()
    }
    flags = yield from handle.executor.execute_all(
        [build_command(s.slot, "SMISMEMBER", s.bans_key, *parts[s]) for s in parts]
    )
    return {
        decode_id(encoded_id)
        for encoded_ids, shard_flags in zip(parts.values(), flags, strict=True)
        for encoded_id, banned in zip(encoded_ids, shard_flags, strict=True)
        if banned
    }
