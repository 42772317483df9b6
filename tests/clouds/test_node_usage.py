from datetime import UTC, datetime, timedelta

import pytest

from tests.support.aws_clouds import aws_account
from tests.support.google import PROJECT, error, gcp_account, key_file
from tests.support.google_metrics import cpu_series, memory_series
from tonnage.clouds.node_usage import Window
from tonnage.clouds.registry import reader_for
from tonnage.model.errors import SourceError, TransientError
from tonnage.model.inventory import Node

END = datetime(2026, 7, 8, tzinfo=UTC)
START = END - timedelta(days=3)
GIB = 2**30
ZONE = "us-central1-a"


def hourly(hours, *values):
    """Samples within each of the last hours."""
    return {
        END - timedelta(hours=hour, minutes=10 * (index + 1)): value
        for hour in range(hours)
        for index, value in enumerate(values)
    }


def ec2_node(instance, zone="us-east-1a"):
    return Node(name=instance, provider_id=f"aws:///{zone}/{instance}", memory_bytes=8 * GIB)


def put(cloud, namespace, metric, dimensions, samples, region="us-east-1"):
    named = [{"Name": name, "Value": value} for name, value in dimensions.items()]
    cloud.client("cloudwatch", region).put_metric_data(
        Namespace=namespace,
        MetricData=[
            {"MetricName": metric, "Dimensions": named, "Timestamp": at, "Value": value}
            for at, value in samples.items()
        ],
    )


def put_node(cloud, instance, cpu, memory=None, region="us-east-1"):
    put(cloud, "AWS/EC2", "CPUUtilization", {"InstanceId": instance}, cpu, region)
    if memory:
        dimensions = {"ClusterName": "shop", "InstanceId": instance, "NodeName": "n"}
        put(cloud, "ContainerInsights", "node_memory_utilization", dimensions, memory, region)


def from_cloudwatch(*nodes):
    return reader_for(aws_account()).node_usage(nodes, Window(START, END))


def test_cloudwatch_gives_cpu_and_memory_where_container_insights_runs(cloud):
    put_node(cloud, "i-1", hourly(72, 10, 30), memory=hourly(72, 25, 50))
    put_node(cloud, "i-2", hourly(72, 0), region="us-west-2")
    put_node(cloud, "i-3", hourly(72, 5), memory=hourly(3, 25))
    nodes = [ec2_node("i-1"), ec2_node("i-2", "us-west-2-lax-1a"), ec2_node("i-3")]

    usage = from_cloudwatch(*nodes, ec2_node("i-silent"), Node(name="no-provider-id"))

    assert set(usage) == {"i-1", "i-2", "i-3"}
    one = usage["i-1"]
    assert (one.cpu_mean, one.cpu_peak, one.hours) == pytest.approx((0.2, 0.3, 72))
    assert (one.memory_peak_bytes, one.source) == (4 * GIB, "cloudwatch")
    assert (usage["i-2"].cpu_peak, usage["i-2"].memory_peak_bytes) == (0, None)
    assert usage["i-3"].memory_peak_bytes is None


def test_hours_leave_out_the_ends_that_may_hold_a_single_sample(cloud):
    put_node(cloud, "i-young", hourly(24, 10))
    put_node(cloud, "i-once", hourly(1, 10))

    usage = from_cloudwatch(ec2_node("i-young"), ec2_node("i-once"))

    assert (usage["i-young"].hours, usage["i-once"].hours) == (22, 0)


def test_cloudwatch_is_asked_500_queries_at_a_time_and_its_pages_are_joined(cloud):
    def answer(call):
        is_first = "NextToken" not in call.request
        samples = {END - timedelta(hours=1): 10} if is_first else {END - timedelta(hours=2): 40}
        results = [
            {
                "Id": query["Id"],
                "Timestamps": list(samples),
                "Values": list(samples.values()),
                "StatusCode": "PartialData" if is_first else "Complete",
            }
            for query in call.request["MetricDataQueries"]
        ]
        if not is_first and len(results) == 100:
            results[-1] |= {"StatusCode": "InternalError", "Timestamps": [], "Values": []}
        return {"MetricDataResults": results} | ({"NextToken": "more"} if is_first else {})

    cloud.on("cloudwatch:GetMetricData", answer)

    usage = from_cloudwatch(*(ec2_node(f"i-{number}") for number in range(300)))

    asked = cloud.requests("cloudwatch:GetMetricData")
    assert [len(request["MetricDataQueries"]) for request in asked] == [500, 500, 100, 100]
    assert {(node.cpu_mean, node.cpu_peak) for node in usage.values()} == {(0.25, 0.4)}
    assert set(usage) == {f"i-{number}" for number in range(299)}


def test_denied_metrics_are_an_error_and_not_an_idle_node(cloud):
    cloud.fail("cloudwatch:GetMetricData", "AccessDenied")

    with pytest.raises(SourceError, match="cloudwatch:GetMetricData was denied"):
        from_cloudwatch(ec2_node("i-1"))


def from_monitoring(*names, start=START):
    nodes = [Node(name=name, provider_id=f"gce://{PROJECT}/{ZONE}/{name}") for name in names]
    usage = reader_for(gcp_account(), key_file).node_usage(nodes, Window(start, END))
    prefix = f"//compute.googleapis.com/projects/{PROJECT}/zones/{ZONE}/instances/"
    return {machine.removeprefix(prefix): used for machine, used in usage.items()}


def test_cloud_monitoring_gives_cpu_and_the_memory_that_cannot_be_evicted(google):
    google.series += [
        cpu_series(PROJECT, ZONE, "a", hourly(72, 0.1, 0.3)),
        cpu_series(PROJECT, "us-central1-b", "a", hourly(72, 0.9)),
        cpu_series("other-project", ZONE, "a", hourly(72, 0.9)),
        memory_series(PROJECT, "a", hourly(72, GIB, 3 * GIB)),
        memory_series(PROJECT, "a", hourly(72, 7 * GIB), "evictable"),
    ]

    usage = from_monitoring("a", "silent", 'odd"name')

    assert set(usage) == {"a"}
    one = usage["a"]
    assert (one.cpu_mean, one.cpu_peak, one.hours) == pytest.approx((0.2, 0.3, 72))
    assert (one.memory_peak_bytes, one.source) == (3 * GIB, "cloud_monitoring")


def test_a_day_of_samples_is_24_hours(google):
    minutes = {END - timedelta(minutes=minute): 0.0 for minute in range(24 * 60)}
    google.series.append(cpu_series(PROJECT, ZONE, "a", minutes))

    usage = from_monitoring("a", start=END - timedelta(days=1))

    assert (usage["a"].hours, usage["a"].cpu_peak) == (24, 0)


def test_cloud_monitoring_is_asked_in_batches_and_its_pages_are_joined(google):
    names = [f"{'n' * 60}{number}" for number in range(30)]
    google.series += [cpu_series(PROJECT, ZONE, name, hourly(72, 0.5)) for name in names]

    usage = from_monitoring(*names)

    assert [usage[name].hours for name in names] == [72] * 30
    first_pages = [r for r in google.asked("/monitoring/") if "pageToken" not in r.query]
    assert len(first_pages) == 2 * 3
    assert max(len(request.query["filter"]) for request in first_pages) < 2048


@pytest.mark.parametrize(
    ("reply", "raised"),
    [
        (error(403, "Permission monitoring.timeSeries.list denied"), SourceError),
        ((200, {"executionErrors": [{"code": 14}]}), TransientError),
    ],
)
def test_a_refused_or_partial_answer_is_an_error(google, reply, raised):
    google.fail("/monitoring/", reply)

    with pytest.raises(raised):
        from_monitoring("a")
