import re

from tonnage.sources.prometheus import metrics


def test_the_manual_names_every_metric_that_is_read(pytestconfig):
    """People build allow-lists from that page, and some metrics are missed without a warning."""
    page = (pytestconfig.rootpath / "docs/reference/metrics.md").read_text()
    entries = []
    for value in vars(metrics).values():
        group = value.values() if isinstance(value, dict) else value
        entries += group if isinstance(value, dict | tuple) else [value]
    read = {entry.metric for entry in entries if isinstance(entry, metrics.Metric)}

    assert {"kube_pod_info", "kube_job_owner", "kube_hpa_spec_max_replicas"} <= read
    assert read - set(re.findall(r"`(\w+)`", page)) == set()
