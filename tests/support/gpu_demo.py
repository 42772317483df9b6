"""The GPU demo's cluster on a real Prometheus, for scans that the demo has not recorded."""

import atexit
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import cache

from tonnage.cli.gpu.demo import serving_objects
from tools.gpu_demo.record import prometheus_with
from tools.gpu_demo.story import demo_objects, demo_series


@cache
def story_prometheus(now, days):
    """One server for the whole run. Its samples go on past `now`, for clocks that do."""
    stack = ExitStack()
    atexit.register(stack.close)
    span = now - timedelta(days=days), now + timedelta(days=2.5)
    return stack.enter_context(prometheus_with(demo_series(now.timestamp()), *span))


@contextmanager
def demo_servers(now, days=14.5):
    """Yields two URLs, Kubernetes' first. `now` is the story's present."""
    prometheus = story_prometheus(now, days)
    with serving_objects(demo_objects(now)) as kube:
        yield kube, prometheus
