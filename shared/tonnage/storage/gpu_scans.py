"""Stored GPU scans. A scan's facts are written first; one manifest then makes them visible."""

from msgspec import Struct

from tonnage.model.errors import NotFoundError
from tonnage.model.gpu_facts import GpuFacts
from tonnage.model.gpu_report import Confidence
from tonnage.model.jobs import Job
from tonnage.model.prices import NodePrice
from tonnage.storage.jobs import job_key
from tonnage.storage.layout import GPU_SCANS, partition
from tonnage.storage.ports import Blobs
from tonnage.storage.records import Records, pack, unpack


class PricedFacts(Struct, kw_only=True):
    """All that a report is made from but the suppressions, which are applied when it is read."""

    facts: GpuFacts
    node_prices: list[NodePrice]
    gpu_prices: dict[str, float]
    min_confidence: Confidence = "medium"


class ScanManifest(Struct, kw_only=True):
    """`key` orders scans by their jobs' `at`, so a late one never hides a newer one."""

    key: str
    cluster_id: str
    job_id: str
    # The attempt that won.
    attempt: int

    @property
    def blob(self) -> str:
        return f"{_folder(self.cluster_id, self.job_id)}{self.attempt}.json.gz"


class GpuScans:
    def __init__(self, records: Records, blobs: Blobs) -> None:
        self._records = records
        self._blobs = blobs

    def write(self, job: Job, priced: PricedFacts) -> ScanManifest:
        """Nobody sees it until the manifest is published."""
        assert job.cluster_id
        manifest = ScanManifest(
            key=job_key(job), cluster_id=job.cluster_id, job_id=job.id, attempt=job.attempt
        )
        self._blobs.put(manifest.blob, pack(priced), "application/gzip")
        return manifest

    def publish(self, manifest: ScanManifest) -> bool:
        """False if another attempt at the job has published already."""
        return self._records.create(_manifests(manifest.cluster_id), manifest.key, manifest)

    def made_by(self, job: Job) -> ScanManifest | None:
        stored = self._records.get(_manifests(job.cluster_id), job_key(job), ScanManifest)
        return stored.value if stored else None

    def latest(self, cluster_id: str) -> ScanManifest | None:
        return next(iter(self.older(cluster_id, than=None, limit=1)), None)

    def older(self, cluster_id: str, *, than: str | None, limit: int) -> list[ScanManifest]:
        """Newest first."""
        name = _manifests(cluster_id)
        found = self._records.query(name, ScanManifest, after=than, descending=True, limit=limit)
        return [each.value for each in found]

    def read(self, manifest: ScanManifest) -> PricedFacts:
        data = self._blobs.get(manifest.blob)
        if data is None:
            raise NotFoundError("gpu_scan_not_found", f"{manifest.blob} was removed; scan again")
        return unpack(data, PricedFacts, manifest.blob)

    def discard_attempt(self, manifest: ScanManifest) -> None:
        self._blobs.delete(manifest.blob)

    def discard_job(self, cluster_id: str, job_id: str) -> None:
        self._blobs.delete(_folder(cluster_id, job_id))

    def remove(self, manifest: ScanManifest) -> None:
        self._records.delete(_manifests(manifest.cluster_id), [manifest.key])
        self.discard_job(manifest.cluster_id, manifest.job_id)


def _manifests(cluster_id: str | None) -> str:
    return partition(cluster_id, "gpu-scans")


def _folder(cluster_id: str, job_id: str) -> str:
    return f"{GPU_SCANS}{cluster_id}/{job_id}/"
