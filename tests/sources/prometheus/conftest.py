import pytest

from tests.sources.prometheus.scenarios import CLUSTERS
from tests.support.prometheus import SERVERS, running


@pytest.fixture(scope="session", params=SERVERS)
def store(request):
    """The URL of each kind of server in turn, holding every scenario."""
    series = [series for scenario in CLUSTERS for series in scenario.cluster.series]
    with running(request.param, series) as url:
        yield url
