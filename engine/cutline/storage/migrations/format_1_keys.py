"""The keys that only format 1 has. They are apart from format_1.py, so that using them imports no numpy."""

_SKETCH_NAMES = (b"bands", b"added", b"retired", b"tied", b"untied")


def get_bands_key(period_prefix: bytes) -> bytes:
    """Return the key of the hash that holds a period's band counters."""
    return period_prefix + _SKETCH_NAMES[0]


def list_sketch_keys(period_prefix: bytes) -> list[bytes]:
    """Return the keys of a period's band counters and module sketches, in both generations."""
    return [period_prefix + generation + name for generation in (b"", b"next:") for name in _SKETCH_NAMES]
