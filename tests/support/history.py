"""A real Prometheus with three days of a small cluster whose cost is known."""

from datetime import UTC, datetime

import pytest

from tests.support.cluster import GIB, Cluster, Container
from tests.support.prometheus import running


@pytest.fixture(scope="session")
def history():
    """A real Prometheus with an EKS cluster from 1 March 2026 to an hour into the 4th.

    Every day has an m5.xlarge (4.608) split 1 : 3 between shop/web and data/db, the control plane
    (2.40), and db's 73 GiB of gp3 (0.192). The 2nd adds an m5.large for 10 hours (0.96), which runs
    a Job. Nothing was scraped for 6 hours of the 3rd.
    """
    cluster = Cluster(datetime(2026, 3, 4, 1, tzinfo=UTC).timestamp(), hours=73)
    cluster.node("a", labels={"eks_amazonaws_com_nodegroup": "main"})
    cluster.node("b", "m5.large", cpu=2, memory=8, life=(45, 35.05))
    cluster.deployment("shop", "web", ["a"], Container(memory=4, cpu_used=0.1, memory_used=1))
    [db] = cluster.deployment("data", "db", ["a"], Container(cpu=3, memory=12))
    cluster.pod("batch", "etl-x", "b", Container(), owner="Job/etl", life=(45, 35.05))
    cluster.labelled("namespace", {"team": "retail"}, namespace="shop")
    claim = {"namespace": "data", "persistentvolumeclaim": "db"}
    cluster.gauge("kube_persistentvolumeclaim_info", volumename="pv", storageclass="gp3", **claim)
    cluster.gauge("kube_persistentvolume_info", persistentvolume="pv", storageclass="gp3")
    cluster.gauge("kube_persistentvolume_capacity_bytes", 73 * GIB, persistentvolume="pv")
    cluster.gauge("kube_pod_spec_volumes_persistentvolumeclaims_info", volume="v", **db | claim)
    for series in cluster.series:
        series.samples[:] = [
            s for s in series.samples if not 13 < (cluster.end - s[0]) / 3600 <= 19
        ]
    with running("prometheus", cluster.series) as url:
        yield url
