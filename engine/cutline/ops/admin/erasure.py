"""Erases a player permanently from every board, from the profiles and from archives."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from os import PathLike
from typing import assert_never

from cutline.model.results import ResultStruct
from cutline.model.values import Player, Score
from cutline.ops.admin import bans, catalog, erasure_cleanup, erasure_log
from cutline.ops.core import leases, page_reader, period_states
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.rows import rows_from_ids
from cutline.ops.period_tasks import retention
from cutline.ops.read import profiles
from cutline.storage import scripts
from cutline.storage.codec.values import (
    compute_digest,
    decode_id,
    digests_to_hashes,
    encode_id,
    get_shard_index,
)
from cutline.storage.key_registry import ERASE_STEPS, Erase
from cutline.storage.keys import PeriodShard
from cutline.storage.scripts import ErasureScope
from cutline.transport.effects import Op, RunInThread, build_command
from cutline.transport.redispy import key_slot
from cutline.transport.session import Session


class Erased(ResultStruct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    #: The score that the player had, by board and then by period.
    scores: dict[str, dict[str, Score]]
    profile: bool
    #: The archives that were rewritten without the player.
    archives: tuple[str, ...] = ()
    #: Directories at those locations that have no manifest. They are unchanged, and may contain the player.
    unfinished: tuple[str, ...] = ()


def erase_player(
    session: Session,
    player: Player,
    *,
    profiles_model: type | None = None,
    archives: str | PathLike[str] | Iterable[str | PathLike[str]] = (),
) -> Op[Erased]:
    encoded_id = encode_id(player)
    profiles.check_profile_model(profiles_model or False)
    rewriters = []
    for location in [archives] if isinstance(archives, str | PathLike) else archives:
        from cutline.formats.archives.erasure import ArchiveRewriter

        rewriters.append((yield RunInThread(partial(ArchiveRewriter, location))))
    yield from session.ensure_ready()
    model_key = profiles.get_profile_key(session, player, profiles_model) if profiles_model else b""
    lease = leases.Lease(session, _get_lease_name(encoded_id), leases.SHORT_LEASE_S)
    yield from lease.acquire_or_renew()
    yield from scripts.record_erasure(session, encoded_id, finished=False, profile_key=model_key)
    scores, had_profile = yield from _erase_everywhere(
        session, encoded_id, ErasureScope((), model_key), lease
    )
    yield from lease.release()
    rewritten: list[str] = []
    for rewriter in rewriters:
        work: Callable[..., list[str]] = partial(rewriter.erase, encoded_id)
        rewritten += yield from leases.Lease(session, "rewrite", exclusive=True).run_exclusively(work)
    return Erased(scores, had_profile, tuple(rewritten), tuple(x for r in rewriters for x in r.unfinished))


def erase_replicated(
    session: Session, encoded_id: bytes, scope: ErasureScope, includes_board: Callable[[BoardHandle], bool]
) -> Op[None]:
    """Apply another region's erasure. The relay repeats the call until it succeeds."""
    # Recorded first, so that a concurrent import or restore omits the player.
    yield from scripts.record_erasure(session, encoded_id, finished=True)
    yield from _erase_everywhere(session, encoded_id, scope, includes_board=includes_board)


def _get_lease_name(encoded_id: bytes) -> str:
    return f"erase:{compute_digest(encoded_id).hex()}"


def _erase_everywhere(
    session: Session,
    encoded_id: bytes,
    scope: ErasureScope,
    lease: leases.Lease | None = None,
    includes_board: Callable[[BoardHandle], bool] | None = None,
) -> Op[tuple[dict[str, dict[str, Score]], bool]]:
    scores, failures = yield from catalog.run_on_every_board(
        session, lambda x: erase_from_board(x, encoded_id, lease, scope), includes_board
    )
    # The keys of a dropped board may still contain the id.
    yield from catalog.recover_board_drops(session)
    keys = filter(None, [profiles.get_profile_key(session, decode_id(encoded_id)), scope.profile_key])
    deleted = yield from session.executor.execute_all(
        [build_command(key_slot(key), "DEL", key, writes=True) for key in keys]
    )
    if failures:
        raise failures[0]
    yield from scripts.record_erasure(session, encoded_id, finished=True)
    return scores, any(deleted)


def erase_from_board(
    handle: BoardHandle,
    encoded_id: bytes,
    lease: leases.Lease | None = None,
    scope: ErasureScope | None = None,
) -> Op[dict[str, Score]]:
    """Erase a player from one board, and return the scores that they had, by period."""

    def delete_records() -> Op[dict[str, Score]]:
        periods = yield from period_states.list_stored_periods(handle)
        return (
            yield from bans.remove_from_periods(handle, [encoded_id], "erase", periods, lease, scope=scope)
        )

    yield from retention.drop_removed_seasons(handle)
    scores: dict[str, Score] = {}
    for step in ERASE_STEPS:
        match step:
            case Erase.DELETE:
                scores = yield from delete_records()
            case Erase.APPEND_TO_JOURNAL:
                if handle.options.journal:
                    yield from bans.moderate_player(handle, "erase", encoded_id)
                    # The journal deletes every change that precedes this entry. That includes a score
                    # written since the previous step, so the board must delete such a score too.
                    yield from delete_records()
            case Erase.SCRUB:
                (shard_index,) = rows_from_ids(handle, [encoded_id]).group_by_shard()
                yield from erasure_cleanup.scrub_shard(
                    handle, handle.shards[shard_index], [encoded_id], lease
                )
            case Erase.TRANSIENT | Erase.KEEP | Erase.NO_ID:
                pass
            case _:
                assert_never(step)
    return scores


def recover_erasures(session: Session, *, wait: bool) -> Op[int]:
    """Finish the erasures whose leases have expired, and return their number."""
    ids_by_lease = {
        _get_lease_name(encoded_id): encoded_id
        for encoded_id in (yield from erasure_log.read_pending_erasures(session))
    }
    expired = yield from leases.find_expired_leases(session, ids_by_lease, wait=wait)
    # A caller that has just finished has no lease either, so the pending erasures are read again.
    pending = (yield from erasure_log.read_pending_erasures(session)) if expired else {}
    encoded_ids = [ids_by_lease[name] for name in expired if ids_by_lease[name] in pending]
    for encoded_id in encoded_ids:
        yield from _erase_everywhere(session, encoded_id, ErasureScope((), pending[encoded_id]))
    return len(encoded_ids)


def apply_erasures_since(
    handle: BoardHandle, periods: Sequence[str], since_us: float, known: erasure_log.ErasureTimes
) -> Op[int]:
    """After loading data that was read at `since_us`, erase the players who have been erased since.

    The load has already omitted those in `known`. Return the number of other erasures.
    """
    erasure_times = yield from erasure_log.read_erasures_since(handle.session, since_us)
    digests = [digest for digest, at_us in erasure_times.items() if known.get(digest) != at_us]
    for digest, id_hash in zip(digests, digests_to_hashes(digests), strict=True):
        # Only the id's digest is recorded. It determines the player's bucket, which contains the id.
        shard = handle.shards[get_shard_index(digest, len(handle.shards))]
        period_shards = [shard.get_period_shard(period) for period in periods]
        matching_ids = set[bytes]()
        for period_shard in period_shards:
            encoded_ids = yield from _list_bucket_ids(handle, period_shard, id_hash)
            matching_ids |= {each for each in encoded_ids if compute_digest(each) == digest}
        for encoded_id in matching_ids:
            yield from erase_from_board(handle, encoded_id)
    return len(digests)


def _list_bucket_ids(handle: BoardHandle, period_shard: PeriodShard, id_hash: int) -> Op[list[bytes]]:
    """Return the encoded ids in the bucket of `id_hash`, which on an untracked board is one Redis hash."""
    list_keys = partial(period_shard.list_current_row_keys, id_hash)
    if not handle.options.track:
        command = build_command(period_shard.shard.slot, "HKEYS", *list_keys())
        return list((yield from handle.executor.execute(command)))
    _, pages = yield from page_reader.read_pages(handle, period_shard, list_keys)
    return [encoded_id for encoded_id, _ in page_reader.decode_records(period_shard, pages)]
