"""Requests that convert or read the buckets of an earlier format."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from cutline.storage.keys import PeriodShard
from cutline.storage.migrations import format_2
from cutline.storage.scripts.reads import GET_NEIGHBOURS, LOOK_UP_PLAYERS
from cutline.storage.scripts.script import LuaScript, ScriptRequest

# A page is smaller than the hashes that it replaces, so this is allowed on a full server.
MIGRATE_BUCKETS = LuaScript("maintenance/migrate_buckets", "allow-oom")
#: The scripts that read records only through lua/lib/record_store.lua, which can also read the old hashes.
LOOKUP_SCRIPTS = (LOOK_UP_PLAYERS, GET_NEIGHBOURS)


def build_migrate_buckets_request(
    period_shard: PeriodShard, pages: Mapping[bytes, bytes]
) -> ScriptRequest[bool]:
    """Store `pages`, which are given by key, in place of their hashes, unless another client has done so."""
    keys = [*period_shard.shard.write_keys, period_shard.state_key]
    arguments = {"periods": [period_shard.get_assumptions()], "first_key_index": len(keys) + 1}
    for page_key in pages:
        keys += page_key, *format_2.list_hash_keys(page_key)
    return ScriptRequest(
        MIGRATE_BUCKETS,
        period_shard.shard,
        [period_shard],
        keys,
        arguments,
        bool,
        extra_arguments=[*pages.values()],
    )


def build_hash_lookup_request[R](lookup: ScriptRequest[R]) -> ScriptRequest[R]:
    """Rebuild a request of `LOOKUP_SCRIPTS` so that it reads a bucket's hashes if its page is missing."""
    request = lookup.rebuild_for_retry()
    page_keys = dict.fromkeys(filter(request.period_shards[0].is_page_key, request.keys))
    return replace(
        request,
        keys=request.keys + [key for page_key in page_keys for key in format_2.list_hash_keys(page_key)],
        arguments={**request.arguments, "reads_hashes": True},
        rebuild=partial(build_hash_lookup_request, request),
    )
