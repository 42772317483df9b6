"""Starting a GPU scan, and reading, judging and publishing it."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Final

from msgspec.structs import replace

from tonnage.gpu.rates import price_gpu_nodes
from tonnage.jobs.accounts.found_clusters import with_discovered_types
from tonnage.jobs.engine.attempts import Attempt, StepHandler
from tonnage.jobs.engine.services import Services
from tonnage.jobs.engine.submit import draft, submit_or_join, succeeded
from tonnage.jobs.findings import publish_findings
from tonnage.jobs.gpu.reports import judged, scans_of
from tonnage.jobs.prices.market import market_for
from tonnage.jobs.source_access import open_cluster_api, open_source, source_of, with_source_lease
from tonnage.model.clusters import Cluster
from tonnage.model.errors import ConflictError, TonnageError
from tonnage.model.gpu_facts import GpuFacts
from tonnage.model.inventory import Inventory
from tonnage.model.jobs import Job, Progress, Step
from tonnage.model.units import GPU_SCAN_WINDOW, parse_window
from tonnage.storage.gpu_scans import PricedFacts, ScanManifest
from tonnage.storage.records import digest, time_key

_EXPIRED_PER_SCAN: Final = 20


# PART: Starting a GPU scan.


def start_scan(services: Services, cluster: Cluster, idempotency_key: str | None = None) -> Job:
    """A scan of the same servers that has not ended is joined."""
    fingerprint = scan_fingerprint(cluster)
    job = replace(draft(services, "gpu_scan", cluster.id, "scan_gpus"), fingerprint=fingerprint)
    return submit_or_join(services, job, f"gpu_scan/{fingerprint}", idempotency_key)


def scan_fingerprint(cluster: Cluster) -> str:
    """Changes with the servers that a scan would read. Raises if the cluster lacks either."""
    # It brings in the HTTP client, which most requests to the API do not need.
    from tonnage.jobs.source_access import check_kube_access

    source = source_of(cluster)
    if source.type != "prometheus":
        raise ConflictError(
            "no_prometheus_source",
            f'a GPU scan reads Prometheus, and the source of "{cluster.name}" is {source.type}; '
            f"change its `source` with PATCH /v1/clusters/{cluster.id}",
        )
    check_kube_access(cluster)
    return digest(
        source.address, source.selector or "", cluster.kube_api.url if cluster.kube_api else ""
    )


# PART: Pricing, judging and publishing a scan's facts, whoever read them.


def publish_facts(attempt: Attempt, facts: GpuFacts) -> Job:
    """End the job with these facts as its scan. Facts that cannot be judged store nothing."""
    from tonnage.gpu.report import require_live_metrics

    scans, cluster = scans_of(attempt.services), attempt.cluster()
    priced = _priced(attempt.services, cluster, facts)
    require_live_metrics(judged(priced, cluster.id))
    manifest = scans.write(attempt.job, priced)
    try:
        attempt.cluster()
        attempt.report(Progress("publishing", 0, 1))
    except TonnageError:
        scans.discard_attempt(manifest)
        raise
    if not scans.publish(manifest) and (winner := scans.made_by(attempt.job)) != manifest:
        scans.discard_attempt(manifest)
        manifest = winner or manifest
    return finish(attempt, manifest)


def finish(attempt: Attempt, manifest: ScanManifest) -> Job:
    """Put a published scan's findings with the others. Doing it again changes nothing."""
    from tonnage.gpu.report import as_findings

    services = attempt.services
    report = judged(scans_of(services).read(manifest), manifest.cluster_id)
    publish_findings(services, attempt.job, "gpu", as_findings(report))
    return succeeded(services, attempt.job)


def tidy(services: Services, job: Job) -> None:
    """Remove what a failed job left, and scans past the cluster's retention but for the latest."""
    assert job.cluster_id
    scans, cluster = scans_of(services), services.clusters.find(job.cluster_id)
    if scans.made_by(job) is None:
        scans.discard_job(job.cluster_id, job.id)
    elif cluster and cluster.retention_days is not None and (latest := scans.latest(cluster.id)):
        cutoff = min(time_key(services.now() - timedelta(days=cluster.retention_days)), latest.key)
        for old in scans.older(cluster.id, than=cutoff, limit=_EXPIRED_PER_SCAN):
            scans.remove(old)


def _priced(services: Services, cluster: Cluster, facts: GpuFacts) -> PricedFacts:
    inventory = Inventory(origin="prometheus", nodes=facts.nodes, workloads=[], placements=[])
    nodes = with_discovered_types(services, cluster, inventory).nodes
    for machine, node in zip(facts.machines, nodes, strict=True):
        machine.node = node
    market = market_for(services, nodes, prefer_effective=cluster.prefer_effective_prices)
    node_prices = price_gpu_nodes(facts, cluster.prices, market)
    return PricedFacts(facts=facts, node_prices=node_prices, gpu_prices=cluster.gpu_prices)


# PART: Scanning a cluster's GPUs.


def scan_gpus(attempt: Attempt) -> Job:
    cluster = attempt.cluster()
    if manifest := scans_of(attempt.services).made_by(attempt.job):
        return finish(attempt, manifest)
    if scan_fingerprint(cluster) != attempt.job.fingerprint:
        raise ConflictError("source_changed", "the source was changed meanwhile; scan again")
    address = source_of(cluster).address
    return with_source_lease(
        attempt, address, lambda: publish_facts(attempt, _read(attempt, cluster))
    )


def _read(attempt: Attempt, cluster: Cluster) -> GpuFacts:
    from tonnage.sources.gpu.facts import read_facts
    from tonnage.sources.prometheus.client import PrometheusClient

    services = attempt.services
    with open_source(services, cluster) as connection, open_cluster_api(services, cluster) as kube:
        return read_facts(
            kube,
            PrometheusClient(connection, selector=source_of(cluster).selector),
            at=attempt.job.at,
            window=parse_window(GPU_SCAN_WINDOW),
            progress=lambda doing: attempt.report(Progress(doing[:1].lower() + doing[1:], 0, 1)),
        )


STEPS: Final[Mapping[Step, StepHandler]] = {"scan_gpus": StepHandler(scan_gpus, tidy)}
