"""Reads and edits the pages in which a board stores its records."""

from cutline.storage.codec.packed_ids import unpack_id
from cutline.storage.codec.pages import encode_page, iter_entries

#: The glob pattern of a page's name within its period.
PAGE_PATTERN = "p" + "[0-9a-f]" * 8


def decode_page(page):
    """Return the records of a page by encoded id."""
    return {unpack_id(template, suffix): record for template, suffix, record in iter_entries(page)}


def list_page_keys(raw, prefix, period="all"):
    return list(raw.scan_iter(f"{prefix}:*:{period}:{PAGE_PATTERN}", count=10_000))


def read_records(raw, prefix, period="all"):
    """Return the records of `period` on all boards under `prefix`, by encoded id."""
    pages = map(raw.get, list_page_keys(raw, prefix, period))
    return {encoded_id: record for page in pages for encoded_id, record in decode_page(page).items()}


def replace_record(raw, prefix, period, encoded_id, record):
    """Overwrite an existing record without updating any index. If `record` is None, delete it."""
    (key,) = (key for key in list_page_keys(raw, prefix, period) if encoded_id in decode_page(raw.get(key)))
    records = decode_page(raw.get(key)) | {encoded_id: record}
    raw.set(key, encode_page(pair for pair in records.items() if pair[1]))
