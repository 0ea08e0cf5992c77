"""The request handlers. Each module lists its own in `ENDPOINTS`."""

BOARD_PATH = "/v1/boards/{board}"
