"""Decodes a period's state of format 1 or 2, as lua/maintenance/old_state.lua does. It imports no numpy."""

from typing import Any

from msgpack import unpackb

#: The fields that clients read and that format 3 renamed.
_NAME_BY_OLD_NAME = {
    b"players": b"player_count",
    b"fractions": b"fraction_count",
    b"changes": b"change_count",
    b"buckets": b"bucket_count",
    b"tier": b"tier_size",
    b"admit": b"admission_cutoff",
    b"trust": b"exact_cutoff",
    b"trust_member": b"exact_member",
    b"version": b"top_version",
    b"touched": b"touched_us",
    b"born": b"incarnation",
    b"doomed": b"drop_plan",
    b"dropping": b"drop_cursor",
    b"holder": b"lock_owner",
    b"restored": b"restored_by",
    b"turn": b"close_sequence",
    b"ruling": b"close_override",
    b"outdated": b"needs_migration",
    b"rebuild": b"rebuild_cursor",
    b"segment_refill": b"segment_refill_cursor",
    b"widest": b"max_bounds_width",
    b"bands": b"band_count",
}


def rename_fields(fields: dict[bytes, Any]) -> dict[bytes, Any]:
    """Return a copy of `fields` in which every key, also of a nested map, has its current name."""
    return {
        _NAME_BY_OLD_NAME.get(name, name): rename_fields(value) if isinstance(value, dict) else value
        for name, value in fields.items()
    }


def decode_format_1_state(stored: bytes) -> dict[bytes, Any]:
    """Return the fields of a state that has no header, and `needs_migration` if it has old sketches."""
    state = rename_fields(unpackb(stored, raw=True))
    return state | {b"needs_migration": b"live" in state or b"next" in state}
