"""Persistent volumes, their claims, and whether anything has mounted them of late."""

from collections.abc import Iterator, Mapping, Sequence
from math import fsum
from typing import Final

from msgspec import Struct

from tonnage.model.clouds import Provider, disk_type
from tonnage.model.days import Volume
from tonnage.model.grouping import grouped
from tonnage.sources.prometheus import metrics
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.day_clock import Clock
from tonnage.sources.prometheus.day_pod_rows import MOUNTS
from tonnage.sources.prometheus.day_presence import Presence, union
from tonnage.sources.prometheus.day_timelines import Seen, TimelineReader, amounts, existence
from tonnage.sources.prometheus.labels import AnyLabels, both, by, own
from tonnage.sources.prometheus.promql import Query, Span
from tonnage.sources.reader import DAY, HOUR

Rows = Sequence[Seen[AnyLabels]]
# Namespace and name.
Claim = tuple[str, str]

_WEEK: Final = 7 * DAY
# A longer gap could hide a job that mounts a volume now and then.
_MOST_HOURS_MISSING: Final = 6
_PV: Final = "persistentvolume"
_PVC: Final = "persistentvolumeclaim"
_CLAIM: Final = (*both("namespace"), _PVC)
_NOT_CLOUD_DISKS: Final = ("nfs_server", "local_path", "host_path")
_DISK_DRIVERS: Final = ("", "ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com", "pd.csi.storage.gke.io")
_OF_VOLUMES: Final = {
    "info": existence(
        "volumes",
        f"kube_{_PV}_info",
        [_PV, "storageclass", "csi_driver", *_NOT_CLOUD_DISKS],
        is_timed=True,
    ),
    "sizes": amounts("volume sizes", f"kube_{_PV}_capacity_bytes", [_PV]),
}
_OF_CLAIMS: Final = {
    "claims": existence("claims", f"kube_{_PVC}_info", [*_CLAIM, "volumename", "storageclass"]),
    "sizes": amounts("claim sizes", f"kube_{_PVC}_resource_requests_storage_bytes", _CLAIM),
}


class Disk(Struct):
    """A volume without its mounts, and when its claim was bound to it."""

    volume: Volume
    claimed: Presence


def read_disks(
    client: PrometheusClient, clock: Clock, provider: Provider | None
) -> list[Disk] | None:
    """`None` if there is no series about volumes at all."""
    timelines = TimelineReader(client, clock)
    of_volumes = timelines.read_all(_OF_VOLUMES, AnyLabels, (_PV,))
    of_claims = timelines.read_all(_OF_CLAIMS, AnyLabels, _CLAIM)
    infos, sizes = (grouped(rows, lambda r: r.labels.get(_PV, "")) for rows in of_volumes.values())
    claims = grouped(of_claims["claims"], lambda row: row.labels.get("volumename", ""))
    asked = grouped(of_claims["sizes"], lambda row: _claim(row.labels))
    names = sorted({*infos, *sizes, *claims} - {""})
    if not names:
        return [] if claims else None
    unmounted = dict(_unmounted(client, clock.span.last(_WEEK), names))
    disks = [
        _disk(name, infos.get(name, ()), sizes.get(name, ()), claims.get(name, ()), asked, provider)
        for name in names
    ]
    for disk in disks:
        disk.volume.unmounted_for_week = unmounted.get(disk.volume.name)
    return disks


def _disk(
    name: str,
    infos: Rows,
    sizes: Rows,
    claims: Rows,
    asked: Mapping[Claim, Rows],
    provider: Provider | None,
) -> Disk:
    ordered = (sorted(rows, key=lambda row: row.presence.order) for rows in (claims, infos))
    known = {key: value for rows in ordered for row in rows for key, value in row.labels.items()}
    claim = _claim(max(claims, key=lambda row: row.presence.order).labels) if claims else None
    presence = union(row.presence for row in infos or sizes or claims)
    is_disk = known.get("csi_driver", "") in _DISK_DRIVERS and not known.keys() & _NOT_CLOUD_DISKS
    volume = Volume(
        name=name,
        size_bytes=_mean_size(sizes or (asked.get(claim, ()) if claim else ()), presence),
        hours=presence.hours,
        namespace=claim[0] if claim else None,
        claim=claim[1] if claim else None,
        storage_class=known.get("storageclass"),
        disk_type=disk_type(known.get("storageclass"), provider) if is_disk else None,
    )
    return Disk(volume, union(row.presence for row in claims if _claim(row.labels) == claim))


def _mean_size(sizes: Rows, presence: Presence) -> float | None:
    terms = [(float(row.labels["amount"]), (row.presence & presence).hours) for row in sizes]
    hours = fsum(hours for _, hours in terms)
    return float(round(fsum(size * hours for size, hours in terms) / hours)) if hours else None


def _unmounted(
    client: PrometheusClient, week: Span, names: Sequence[str]
) -> Iterator[tuple[str, bool]]:
    """Leaves out the volumes of which history cannot tell."""
    bound = _ever(client, week, f"kube_{_PVC}_info", *_CLAIM, "volumename")
    mounted = set(map(_claim, _ever(client, week, MOUNTS, *_CLAIM)))
    used = {row.get("volumename") for row in bound if _claim(row) in mounted}
    yield from ((name, False) for name in names if name in used)

    first_day = Span(week.start, week.start + DAY)
    needed = (MOUNTS, f"kube_{_PVC}_info")
    if used.issuperset(names) or not all(_ever(client, first_day, m, _PVC) for m in needed):
        return
    hours = _hours_with_nodes(client, week)
    if len(hours) < _WEEK / HOUR - _MOST_HOURS_MISSING or hours[0] > week.start + HOUR:
        return
    first_hour = Span(week.start, week.start + HOUR)
    sources = ((f"kube_{_PV}_info", _PV), (f"kube_{_PVC}_info", "volumename"))
    old = {
        row.get(key) for metric, key in sources for row in _ever(client, first_hour, metric, key)
    }
    yield from ((name, name in old) for name in names if name not in used)


def _ever(client: PrometheusClient, span: Span, metric: str, *labels: str) -> list[AnyLabels]:
    query = Query(
        f"earlier {metric}",
        AnyLabels,
        lambda q: f"max {by(*labels)} (count_over_time({q.metric(metric)}[{q.window}]))",
        labels,
        merge=max,
    )
    return [row for row, _ in client.instant(query, span)]


def _hours_with_nodes(client: PrometheusClient, week: Span) -> list[float]:
    query = Query(
        "coverage of the week",
        AnyLabels,
        lambda q: f"max(count_over_time({q.metric(metrics.NODES.metric)}[1h]))",
    )
    return [at for _, points in client.range(query, week, HOUR) for at, _ in points]


def _claim(labels: AnyLabels) -> Claim:
    return own(labels, "namespace"), labels.get(_PVC, "")
