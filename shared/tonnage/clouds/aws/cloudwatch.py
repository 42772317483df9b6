"""Nodes' use from CloudWatch: CPU from EC2, and memory where Container Insights runs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Final

from tonnage.clouds.aws.access import AwsAccess
from tonnage.clouds.node_usage import Series, Window, batches, summarise
from tonnage.model.clouds import resource_id
from tonnage.model.discovery import NodeUsage
from tonnage.model.inventory import Node

# GetMetricData's limit.
_QUERIES_A_CALL: Final = 500
# Also the start of a Local Zone's name, such as us-west-2-lax-1a.
_REGION: Final = re.compile(r"\b[a-z]{2,4}(?:-[a-z]+)+-\d+")

# An instance's id and the figure asked for.
Key = tuple[str, str]


def node_usage(access: AwsAccess, nodes: Sequence[Node], window: Window) -> dict[str, NodeUsage]:
    regions: dict[str, dict[str, Node]] = defaultdict(dict)
    for node in nodes:
        instance = resource_id(node.provider_id) or ""
        region = _REGION.search(f"{node.provider_id} {node.region} {node.zone}")
        if instance.startswith("i-") and region:
            regions[region[0]][instance] = node
    return {
        instance: usage
        for region, by_id in regions.items()
        for instance, usage in _region_usage(access, region, by_id, window)
    }


def _region_usage(
    access: AwsAccess, region: str, nodes: Mapping[str, Node], window: Window
) -> Iterator[tuple[str, NodeUsage]]:
    memory_metrics = _memory_metrics(access, region)
    wanted: dict[Key, dict[str, Any]] = {}
    for instance in nodes:
        cpu = {
            "Namespace": "AWS/EC2",
            "MetricName": "CPUUtilization",
            "Dimensions": [{"Name": "InstanceId", "Value": instance}],
        }
        wanted[instance, "mean"] = {"Metric": cpu, "Stat": "Average"}
        wanted[instance, "peak"] = {"Metric": cpu, "Stat": "Maximum"}
        if instance in memory_metrics:
            wanted[instance, "memory"] = {"Metric": memory_metrics[instance], "Stat": "Maximum"}

    series = _fractions(access, region, wanted, window)
    for instance, node in nodes.items():
        size = node.memory_bytes
        memory = {at: used * size for at, used in series[instance, "memory"].items() if size}
        means, peaks = series[instance, "mean"], series[instance, "peak"]
        if usage := summarise(window, "cloudwatch", means, peaks, memory):
            yield instance, usage


def _memory_metrics(access: AwsAccess, region: str) -> dict[str, Any]:
    """A metric can be read only by all of its dimensions, so they are listed first."""
    metrics = access.each(
        "cloudwatch",
        region,
        "list_metrics",
        "Metrics",
        Namespace="ContainerInsights",
        MetricName="node_memory_utilization",
    )
    return {
        dimension["Value"]: metric
        for metric in metrics
        for dimension in metric.get("Dimensions", ())
        if dimension["Name"] == "InstanceId"
    }


def _fractions(
    access: AwsAccess, region: str, wanted: Mapping[Key, dict[str, Any]], window: Window
) -> Mapping[Key, Series]:
    series: dict[Key, dict[datetime, float]] = defaultdict(dict)
    failed: set[str] = set()
    for keys in batches(list(wanted), _QUERIES_A_CALL):
        asked = {f"q{index}": key for index, key in enumerate(keys)}
        results = access.each(
            "cloudwatch",
            region,
            "get_metric_data",
            "MetricDataResults",
            StartTime=window.start,
            EndTime=window.end,
            MetricDataQueries=[
                {"Id": name, "MetricStat": {**wanted[key], "Period": window.period_seconds}}
                for name, key in asked.items()
            ],
        )
        for result in results:
            key = asked[result["Id"]]
            # `PartialData` only says that the rest is on the next page.
            if result.get("StatusCode") in ("InternalError", "Forbidden"):
                failed.add(key[0])
            points = zip(result.get("Timestamps", ()), result.get("Values", ()), strict=True)
            series[key].update((at, percent / 100) for at, percent in points)
    return defaultdict(dict, {key: found for key, found in series.items() if key[0] not in failed})
