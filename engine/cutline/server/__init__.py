"""An embedded `redis-server` for users who have none: private, durable and started on demand."""

from cutline.server.binary import Binary, find_binary
from cutline.server.embedded import Status, ensure, status, stop
from cutline.server.module import find_module
from cutline.server.temporary import scratch

__all__ = ["Binary", "Status", "ensure", "find_binary", "find_module", "scratch", "status", "stop"]
