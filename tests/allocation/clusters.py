"""Small clusters for the engine's tests, written in cores, GiB and dollars a month."""

from datetime import UTC, datetime

from tonnage.allocation.document import build_result
from tonnage.model.allocation import Policy
from tonnage.model.inventory import Inventory, Node, Placement, Workload
from tonnage.model.units import GIB

AT = datetime(2026, 7, 1, tzinfo=UTC)


def node(name, monthly=None, cpu=4, gib=16, usage=(None, None), **fields):
    return Node(
        name=name,
        hourly_cost=None if monthly is None else monthly / 730,
        cpu=cpu,
        memory_bytes=_bytes(gib),
        cpu_usage=usage[0],
        memory_usage_bytes=_bytes(usage[1]),
        **fields,
    )


def pods(name, on, request, usage=(None, None), *, count=1, kind="Deployment", gpus=0, hours=730):
    """`name` is `NAMESPACE/NAME`, or a name in the namespace `apps`."""
    namespace, _, name = name.rpartition("/")
    figures = (count, request[0], _bytes(request[1]), usage[0], _bytes(usage[1]), gpus, None, hours)
    return (namespace or "apps", kind, name), on, figures


def cluster(nodes, rows, histories=None):
    """Given `histories` by workload name, it is a cluster read from Prometheus."""
    keys = list(dict.fromkeys(key for key, _, _ in rows))
    names = [machine.name for machine in nodes]
    return Inventory(
        origin="upload" if histories is None else "prometheus",
        nodes=list(nodes),
        workloads=[Workload(*key, history=(histories or {}).get(key[2])) for key in keys],
        placements=[
            Placement(keys.index(key), None if on is None else names.index(on), *figures)
            for key, on, figures in rows
        ],
    )


def result_of(nodes, rows, histories=None, **policy):
    return build_result(cluster(nodes, rows, histories), at=AT, policy=Policy(**policy))


def column(rows, field="cost"):
    return {row.name: getattr(row, field) for row in rows}


def warnings_of(result):
    return {warning.code: warning.message for warning in result.warnings}


def _bytes(gib):
    return None if gib is None else gib * GIB


# A day's history of a node that is too large, but not idle.
QUIET = node(
    "a",
    cpu=16,
    gib=64,
    usage=(1.2, 12),
    instance_type="m5.4xlarge",
    cpu_allocatable=15.2,
    memory_allocatable_bytes=48 * GIB,
    cpu_peak=2,
    memory_peak_bytes=12 * GIB,
    usage_hours=24,
)
