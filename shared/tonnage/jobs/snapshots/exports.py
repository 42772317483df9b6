"""A stored snapshot as files: its tables as CSV, and its report."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from msgspec import Struct

from tonnage.jobs.engine.services import Services
from tonnage.model.clusters import Cluster
from tonnage.model.errors import NotFoundError
from tonnage.model.snapshots import FINDINGS, NAMESPACES, RIGHTSIZING, WORKLOADS, Table
from tonnage.render.csv import render_csv
from tonnage.render.html.savings import FINDINGS_WEIGHED, Advice, advice_from, with_rightsizing
from tonnage.render.html.snapshot import (
    NAMESPACES_SHOWN,
    WORKLOADS_SHOWN,
    Digest,
    render_digest_html,
)
from tonnage.storage.layout import export_folder
from tonnage.storage.snapshots import Manifest

CSV: Final = "text/csv; charset=utf-8"
# Part of the stored format: a table this long has its export in the blob store.
_PREPARED_FROM_ROWS: Final = 20_000


def prepare_exports(
    services: Services, manifest: Manifest, tables: Mapping[Table, Sequence[Struct]]
) -> None:
    """Long tables are written as CSV with their snapshot; the others when they are asked for."""
    for table, rows in tables.items():
        if key := prepared_export(manifest, table):
            services.blobs.put(key, render_csv(table.row_type, rows), CSV)


def prepared_export(manifest: Manifest, table: Table) -> str | None:
    if manifest.row_counts.get(table.name, 0) < _PREPARED_FROM_ROWS:
        return None
    folder = export_folder(manifest.snapshot.cluster_id, manifest.snapshot.id)
    return f"{folder}{manifest.attempt}/{table.name}.csv"


def build_export(services: Services, manifest: Manifest, table: Table, group: str | None) -> bytes:
    data = render_csv(table.row_type, services.pages.stream(manifest.pages, table, group))
    _check_not_removed(services, manifest)
    return data


def snapshot_report(services: Services, cluster: Cluster, manifest: Manifest) -> bytes:
    """It takes the same few reads whatever the cluster's size."""
    snapshot, counts = manifest.snapshot, manifest.row_counts
    digest = Digest(
        at=snapshot.at,
        method=snapshot.method,
        totals=snapshot.totals,
        warnings=snapshot.warnings,
        namespaces=_head(services, manifest, NAMESPACES, NAMESPACES_SHOWN),
        workloads=_head(services, manifest, WORKLOADS, WORKLOADS_SHOWN),
        namespace_count=counts[NAMESPACES.name],
        workload_count=counts[WORKLOADS.name],
        node_count=counts["nodes"],
        advice=_advice(services, manifest) if cluster.has_findings else None,
    )
    _check_not_removed(services, manifest)
    return render_digest_html(digest, cluster.name)


def _advice(services: Services, manifest: Manifest) -> Advice:
    rules = services.suppressions.in_force(services.now().date())
    findings, commands = with_rightsizing(
        _head(services, manifest, FINDINGS, FINDINGS_WEIGHED),
        _head(services, manifest, RIGHTSIZING, FINDINGS_WEIGHED),
        manifest.snapshot.cluster_id,
    )
    shown = [each for each in findings if not any(rule.matches(each.id) for rule in rules)]
    return advice_from(shown, commands)


def _head(services: Services, manifest: Manifest, table: Table, limit: int) -> list[Any]:
    return services.pages.read(manifest.pages, table, None, 0, limit).rows


def _check_not_removed(services: Services, manifest: Manifest) -> None:
    """A manifest goes before its pages, so if it is still there, no row was missed."""
    if not services.snapshots.find(manifest.snapshot.cluster_id, manifest.snapshot.id):
        raise NotFoundError("snapshot_not_found", "the snapshot was removed while it was read")
