"""Changes the options of a board that exists."""

from collections.abc import Mapping
from typing import Any, Unpack

from msgspec.structs import replace

from cutline.errors import Conflict, InvalidInput
from cutline.model import periods
from cutline.model.options import MUTABLE_OPTIONS, BoardOptions, Options
from cutline.model.periods import Season
from cutline.ops.admin import catalog
from cutline.ops.core import period_states, revisions
from cutline.ops.core.handle import DEFINITION_TTL_S, BoardHandle, BoardView
from cutline.ops.period_tasks import retention
from cutline.storage import definition, outboxes, scripts
from cutline.transport.effects import Op, Sleep, build_command

#: The margin covers a client that read the definition just before the change, and cached it just after.
_CACHE_EXPIRY_WAIT_S = DEFINITION_TTL_S + 0.1


def configure_board(view: BoardView, **changes: Unpack[BoardOptions]) -> Op[Options]:
    return change_options(view, changes)


def change_options(view: BoardView, changes: Mapping[str, Any], *, retiring: bool = False) -> Op[Options]:
    handle, session = view.handle, view.handle.session
    invalidates_caches = False
    while True:
        stored = yield from catalog.read_stored_definition(session, handle.name)
        yield from revisions.reload_definition(handle)
        old = handle.definition
        if not stored or definition.decode_definition(handle.name, stored) != old:
            continue
        options = old.options.replace(changes)
        periods.check_period_change(old.options.periods, options.periods, handle.get_time_us())
        _check_option_change(old.options, options)
        if not retiring and (removed := sorted(set(old.options.regions) - set(options.regions))):
            raise InvalidInput(
                f"region {removed[0]!r} can only leave by being retired, so that no write is lost", "regions"
            )
        yield from _check_removed_are_empty(handle, options)
        # A record stores each code at its dimension's index, so existing dimensions keep their order.
        options = options.replace({"segments": tuple(dict.fromkeys(old.options.segments + options.segments))})
        if options == old.options:
            break
        if max((yield from revisions.read_revisions(handle, handle.shards))) > old.revision:
            # A failover has lost the last change. Its revision number must not be reused for another.
            yield from revisions.recover_definition(handle, old)
            continue
        has_older_players = old.older_players or options.stores_assignments > old.options.stores_assignments
        amended = tuple(
            dict.fromkeys([*old.amended, *periods.list_amended_periods(old.options.periods, options.periods)])
        )
        new = replace(
            old, revision=old.revision + 1, options=options, older_players=has_older_players, amended=amended
        )
        if options.regions and not old.options.regions:
            new = replace(new, region=catalog.resolve_own_region(session, options))
            yield from handle.executor.execute_all(
                [outboxes.build_outbox_init_call(s, session.get_server_time_us()) for s in handle.shards]
            )
        until_us = handle.get_time_us() + round(_CACHE_EXPIRY_WAIT_S * 1_000_000)
        invalidates_caches |= periods.changes_current_periods(old.options.periods, options.periods, until_us)
        yield from scripts.swap_definition(session, new, expected=stored, new=new.encode())
    yield from scripts.update_revisions(session, handle.shards, handle.definition)
    yield from retention.drop_removed_seasons(handle)
    if retiring and not handle.options.regions:
        yield from handle.executor.execute_all(
            [build_command(s.slot, "UNLINK", *s.region_keys, writes=True) for s in handle.shards]
        )
    if invalidates_caches:
        # Once the call returns, no client can resolve a period from the previous definition.
        yield Sleep(_CACHE_EXPIRY_WAIT_S)
    return handle.options


def _check_removed_are_empty(handle: BoardHandle, new: Options) -> Op[None]:
    """Refuse to remove a season that has scores. A view can write to one before it begins."""
    kept = {period.name for period in new.periods if isinstance(period, Season)}
    removed = [x.name for x in handle.options.periods if isinstance(x, Season) and x.name not in kept]
    for name, states in (yield from period_states.read_states_by_period(handle, removed)).items():
        if any(each.player_count for each in states):
            advice = (
                f"remove each of its players first, with board.period({name!r}).remove(player), "
                "and let the relay catch up"
                if handle.options.regions
                else "drop that period first"
            )
            raise Conflict(f"season {name!r} has scores already. To remove it, {advice}")


def _check_option_change(old: Options, new: Options) -> None:
    changed: dict[str, Any] = old.find_differences(new)
    if immutable := [name for name in changed if name not in MUTABLE_OPTIONS]:
        raise InvalidInput(
            f"{', '.join(immutable)} cannot change once a board exists; copy it instead. "
            f"These can: {', '.join(MUTABLE_OPTIONS)}",
            immutable[0],
        )
    if old.segments and old.stores_assignments > new.stores_assignments:
        raise InvalidInput(
            "a board with segments cannot go back to the all-time period alone; change the season instead",
            "periods",
        )
    if removed := [name for name in old.segments if name not in new.segments]:
        raise InvalidInput(
            f"dimensions can be added, but not removed: name {removed[0]!r} too, or copy the board",
            "segments",
        )
    if "exact" in changed and not old.track and int(new.exact) > int(old.exact):
        raise InvalidInput("an untracked board cannot refill its tier, so exact cannot grow", "exact")
