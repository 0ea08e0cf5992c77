"""Reserves codes for a write's new segment values, and releases those that no accepted row has used."""

import logging
import os
from collections import ChainMap
from collections.abc import Sequence
from itertools import batched

from cutline.errors import CutlineError
from cutline.ops.core.handle import BoardHandle
from cutline.ops.core.requests import execute_requests
from cutline.ops.core.revisions import build_contention_error
from cutline.ops.segments import segment_scripts, segment_values
from cutline.ops.segments.segment_values import LABELS_PER_CALL
from cutline.ops.write import unused_values
from cutline.storage.codec.segment_codes import SEGMENT_BYTES
from cutline.transport.effects import Op

_log = logging.getLogger("cutline")


class Reservation:
    """The segment codes that one write has reserved.

    If the write `is_replicated` from another region, its codes may exceed the limit and are never released.
    """

    def __init__(self, handle: BoardHandle, *, is_replicated: bool = False) -> None:
        self._handle, self._is_replicated = handle, is_replicated
        self._token = b"" if is_replicated else os.urandom(8)
        #: The labels that this write alone has reserved. They are not cached, because it may release them.
        self._owned: dict[bytes, bytes] = {}
        #: The reason for each label that could not be given a code.
        self.refused: dict[bytes, bytes] = {}
        self._capture_cache()

    def _capture_cache(self) -> None:
        #: The codes in `segment_by_label` are valid only while this is the board's revision.
        self.revision = self._handle.revision
        self._cache = self._handle.segment_codes
        self.segment_by_label = ChainMap(self._owned, self._cache.segment_by_label)

    def reserve_codes(self, labels: Sequence[bytes]) -> Op[None]:
        """Get codes for `labels`, in order. If a dimension is full, its unused values are freed first."""
        handle, may_free = self._handle, True
        deadline = handle.session.start_deadline()
        while True:
            self._capture_cache()
            yield from self._register_labels(labels)
            if may_free and b"too many values" in self.refused.values():
                may_free = False
                if (yield from unused_values.free_when_full(handle, set(labels))):
                    deadline = handle.session.start_deadline()
                    continue
            if self.revision == handle.revision:
                return
            if deadline.has_expired():
                raise build_contention_error(handle)

    def _register_labels(self, labels: Sequence[bytes]) -> Op[None]:
        handle = self._handle
        missing = [label for label in labels if label not in self._cache.segment_by_label]
        self.refused = {}
        self._owned.clear()
        for batch in batched(missing, LABELS_PER_CALL, strict=False):
            (replies,) = yield from execute_requests(
                handle,
                [
                    segment_scripts.build_register_labels_request(
                        handle.shards[0], batch, self._token, self._is_replicated
                    )
                ],
            )
            for label, (segment, is_owned) in zip(batch, replies, strict=True):
                if len(segment) != SEGMENT_BYTES:
                    self.refused[label] = segment
                elif is_owned:
                    self._owned[label] = segment
                else:
                    self._cache.add_pairs([(label, segment)])

    def keep_all_codes(self) -> None:
        """Cache the reserved codes, after a write whose rows were all accepted."""
        self._cache.add_pairs(self._owned.items())

    def release_unused(self) -> Op[None]:
        """Release the codes that no shard has stored. If this fails, `unused_values` frees them later."""
        handle = self._handle
        try:
            stored = yield from segment_values.look_up(handle, list(self._owned))
            unused = [segment for label, segment in self._owned.items() if label not in stored]
            yield from unused_values.send_step(handle, handle.shards[:1], "release", unused, self._token)
        except CutlineError as error:
            _log.debug("reserved segment values of board %r were not released: %s", handle.name, error)
