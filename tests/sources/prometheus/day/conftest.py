import pytest

from tests.sources.prometheus.day.days import DAYS
from tests.support.prometheus import SERVERS, running


@pytest.fixture(scope="session", params=SERVERS)
def store(request):
    """The URL of each kind of server in turn, holding every day."""
    with running(request.param, [s for day in DAYS for s in day.cluster.series]) as url:
        yield url
