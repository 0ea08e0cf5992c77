"""The liveness, readiness and metrics endpoints."""

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from cutline.client.backend import get_backend
from cutline.errors import CutlineError
from cutline.http import replies
from cutline.http.endpoint import Endpoint, RequestContext
from cutline.http.metrics import GaugeCollector
from cutline.http.problems import HttpError
from cutline.http.responses import HttpReply
from cutline.http.service import Service


async def get_health(context: RequestContext) -> replies.Health:
    """Return 200 while the process is serving, regardless of the state of Redis."""
    return replies.Health("ok")


async def get_readiness(context: RequestContext) -> replies.Health:
    """Return 200 if every Redis server replies now."""
    if context.service.redis_down or not await context.service.ping_redis():
        raise HttpError(503, "unavailable", "Redis is not answering")
    return replies.Health("ok")


async def _read_gauges(service: Service) -> GaugeCollector:
    servers = {}
    driver, session = get_backend(service.db)
    for server in await driver.run(session.inspect_servers()):
        node = driver.nodes.get_node(server.slot)
        servers["server" if node is None else f"{node[0]}:{node[1]}"] = server.info
    return GaugeCollector(servers, await service.metrics_collector.collect())


async def get_metrics(context: RequestContext) -> HttpReply:
    """Get the Prometheus metrics of all workers together."""
    service, gauges = context.service, GaugeCollector({}, None)
    if not service.redis_down:
        try:
            gauges = await _read_gauges(service)
        except CutlineError as error:
            service.log_error(error)
    return HttpReply(service.metrics.render(gauges), CONTENT_TYPE_PLAIN_0_0_4.encode())


ENDPOINTS = [
    Endpoint("GET", "/healthz", get_health, replies.Health, "open", needs_redis=False),
    Endpoint("GET", "/readyz", get_readiness, replies.Health, "open", needs_redis=False),
    Endpoint("GET", "/metrics", get_metrics, "text/plain", "private", needs_redis=False),
]
