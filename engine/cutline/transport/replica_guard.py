"""Keeps a cluster's replicas from serving reads of a slot that is being migrated.

A replica is not notified of a key-by-key migration, and would reply from the keys that remain. Its primary
redirects any request for a key that does not exist. If the primary sends no redirection after the replica has
replied, the migration had not begun and the reply is complete.
"""

from collections.abc import Sequence
from typing import Any

from cutline.transport.effects import Exchange, NodeRequest, Op, PackedCall, pack_command
from cutline.transport.redispy import redis_errors
from cutline.transport.redispy.discovery import Address
from cutline.transport.slots import build_key_in_slot
from cutline.transport.topology import Topology


def check_slot_migration(
    topology: Topology, prefix: str, calls: Sequence[PackedCall], results: list[Any], timeout_s: float
) -> Op[list[Any]]:
    """Return `results`, with the primary's redirection replacing each one whose slot is migrating."""
    slots: dict[Address, list[int]] = {}
    for slot in {call.slot for call in calls}:
        primary = topology.primaries.get(slot)
        # A failed primary migrates nothing, and only its replica can reply.
        if primary is not None and not topology.is_failed(primary):
            slots.setdefault(primary, []).append(slot)
    node_requests = []
    for primary, primary_slots in slots.items():
        keys = [build_key_in_slot(prefix.encode(), slot) for slot in primary_slots]
        node_requests.append(
            NodeRequest(
                primary, b"".join(pack_command(("EXISTS", key)) for key in keys), len(primary_slots), []
            )
        )
    yield Exchange(node_requests, timeout_s)
    redirected = {}
    for node_request, (primary, primary_slots) in zip(node_requests, slots.items(), strict=True):
        if node_request.failure is not None:
            topology.mark_failed(primary)
        for slot, reply in zip(primary_slots, node_request.replies, strict=False):
            if isinstance(reply, redis_errors.AskError | redis_errors.MovedError):
                redirected[slot] = reply
    return [redirected.get(call.slot, result) for call, result in zip(calls, results, strict=True)]
