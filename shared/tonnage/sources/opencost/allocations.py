"""From the allocation API's rows to a day's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from tonnage.model.inventory import label_key
from tonnage.model.notices import Notice
from tonnage.sources.opencost.api import Allocation, ClusterFilter, Item, Peaks, Properties
from tonnage.sources.opencost.rows import PRESENT_WITHIN_SECONDS, Day, Owner, Pod, Row, Use

UNALLOCATED: Final = "__unallocated__"
_NOT_WORKLOADS: Final = ("__idle__", "__unmounted__")
_KINDS: Final = {
    kind.lower(): kind
    for kind in (
        "CloneSet",
        "CronJob",
        "DaemonSet",
        "DeploymentConfig",
        "ReplicaSet",
        "ReplicationController",
        "StatefulSet",
    )
}
_UNTIMED: Final = Notice(
    "rows_left_out",
    "Rows with negative minutes or without an end were left out, since they say nothing of when "
    "their pods ran. If a workload is missing, look for gaps in the source's own Prometheus.",
)
_NOT_BY_POD: Final = Notice(
    "rows_not_by_pod",
    "Some rows name no pod, so each counts as one pod and gets no recommendation. Upgrade the "
    "source, and check that no proxy drops the query's parameters.",
)


def read_day(allocations: Iterable[tuple[str, Allocation]], clusters: ClusterFilter) -> Day:
    day = Day()
    labels: dict[Pod, dict[str, str]] = {}
    warnings = set()
    for key, allocation in allocations:
        properties = allocation.properties or Properties()
        if not (_is_workload(key, properties) and clusters.keeps(allocation)):
            continue
        minutes = minutes_of(allocation)
        if allocation.end is None or minutes is None or minutes < 0:
            warnings.add(_UNTIMED)
        elif minutes:
            row = _row(key, allocation, properties, allocation.end.timestamp(), minutes)
            day.rows.append(row)
            if properties.labels and row.pod not in labels:
                labels[row.pod] = _spelled(properties.labels)
            if properties.namespace_labels:
                day.namespace_labels[row.pod.namespace] = _spelled(properties.namespace_labels)
            if not _named(properties.pod):
                warnings.add(_NOT_BY_POD)
    _forget_unmeasured_cpu(day.rows)
    day.pod_labels = list(labels.items())
    day.warnings = sorted(warnings)
    return day


def labels_of_last_pods(day: Day) -> list[tuple[Pod, dict[str, str]]]:
    """A pod that ended earlier in the day cannot be in the snapshot."""
    since = max((row.end for row in day.rows), default=0) - PRESENT_WITHIN_SECONDS
    last = {row.pod for row in day.rows if row.end >= since}
    return [(pod, pod_labels) for pod, pod_labels in day.pod_labels if pod in last]


def _is_workload(key: str, properties: Properties) -> bool:
    # An idle row's properties are only its cluster and node: nothing but the key marks it.
    names = (*key.split("/"), properties.namespace, properties.pod, properties.container)
    return not any(name in _NOT_WORKLOADS for name in names)


def minutes_of(item: Item) -> float | None:
    if item.minutes is None and item.start and item.end:
        return (item.end.timestamp() - item.start.timestamp()) / 60
    return item.minutes


def _row(
    key: str, allocation: Allocation, properties: Properties, end: float, minutes: float
) -> Row:
    owner = _owner(properties)
    pod = _named(properties.pod)
    cpu, memory = _uses(allocation)
    asked = allocation.gpu_allocation.gpu_request_average if allocation.gpu_allocation else None
    return Row(
        owner=owner,
        # Without a pod's name, only the key tells this row from the next.
        pod=Pod(owner.namespace, pod or key, _named(properties.node)),
        container=_named(properties.container) if pod else "",
        end=end,
        minutes=minutes,
        cpu=cpu,
        memory=memory,
        gpus=_amount(asked) or _amount(allocation.gpu_count) or 0.0,
        volumes=tuple(key.rpartition("name=")[2] for key in allocation.pvs or ()),
    )


def _owner(properties: Properties) -> Owner:
    namespace = properties.namespace or UNALLOCATED
    kind, controller = _named(properties.controller_kind).lower(), _named(properties.controller)
    if controller and kind not in ("", "node"):
        return Owner(namespace, _KINDS.get(kind, kind.capitalize()), controller)
    return Owner(namespace, "Pod", properties.pod or UNALLOCATED)


def _uses(allocation: Allocation) -> tuple[Use, Use]:
    """The APIs write 0 for what they did not measure, but nothing that runs uses no memory."""
    peaks = allocation.raw_allocation_only or Peaks()
    memory = Use(
        request=_amount(allocation.ram_byte_request_average),
        mean=_amount(allocation.ram_byte_usage_average) or None,
        peak=_amount(peaks.ram_byte_usage_max) or None,
    )
    cpu = Use(
        request=_amount(allocation.cpu_core_request_average),
        mean=_amount(allocation.cpu_core_usage_average),
        peak=_amount(peaks.cpu_core_usage_max),
    )
    if cpu.mean == 0 and memory.mean is None:
        cpu.mean = None
    if cpu.peak == 0 and cpu.mean != 0:
        cpu.peak = None
    return cpu, memory


def _forget_unmeasured_cpu(rows: Sequence[Row]) -> None:
    """One container can sleep all day. Where all of a node's seem to, none was measured."""
    measured = {row.pod.node for row in rows if row.cpu.mean}
    for row in rows:
        if row.pod.node not in measured:
            row.cpu.mean, row.cpu.peak = None, row.cpu.peak or None


def _amount(number: float | None) -> float | None:
    return None if number is None or number < 0 else number


def _named(name: str | None) -> str:
    return "" if name is None or name == UNALLOCATED else name


def _spelled(labels: Mapping[str, str]) -> dict[str, str]:
    return {label_key(key): value for key, value in labels.items()}
