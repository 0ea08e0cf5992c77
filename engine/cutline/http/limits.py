"""The service's documented limits. Those on requests in progress apply to each worker."""

MAX_BODY_BYTES = 1024 * 1024
BODY_TIMEOUT_S = 10.0
#: Each is converted in Python. A full batch has at most 12 for each of its rows.
BODY_FLOATS = 20_000
MAX_BATCH_ROWS = 1000
MAX_PAGE_ROWS = 1000
MAX_PLAYERS = 1000
#: So that the longest ids, percent-encoded, still fit the 64 KB that the server allows a URL.
MAX_QUERY_PLAYERS = 64
MAX_NEIGHBOURS = 100
MAX_BINS = 200
MAX_REQUESTS_IN_FLIGHT = 1024
MAX_STREAMS = 1000
#: Each distinct top list with subscribers uses one connection to Redis.
MAX_BROADCASTS = 64
#: For all the tokens of one player together, so that no player can exhaust the three limits above.
REQUESTS_IN_FLIGHT_PER_PLAYER = 32
STREAMS_PER_PLAYER = 16
FEEDS_PER_PLAYER = 4
MAX_QUANTILES = 100
MAX_TREND_PERIODS = 400
#: A scrape reads boards for this long, and reports the last known metrics of the others.
SCRAPE_TIMEOUT_S = 4.0

#: A reply can pass through both caches, and must still be under a second old.
MAX_REPLY_AGE_S = 0.25
MAX_SNAPSHOT_AGE_S = 0.7
