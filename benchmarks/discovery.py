"""Scanning an AWS organisation on moto.

It scans 100 accounts of 17 regions, each account with one cluster of three node groups, and counts
every API call against accounts × regions + clusters + pools. A tenth of the accounts, and one
account crowded with 40 such clusters, show that the ratio does not grow with either. The time of
one more scan, with a second added to every call, is compared with that of the same calls made one
after another.
"""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from multiprocessing import get_context
from typing import Final

from benchmarks.measure import Target
from tonnage.model.clouds import Account

ACCOUNTS: Final = 100
CROWD: Final = 40
GROUPS: Final = ("web", "batch", "system")
LATENCY_SECONDS: Final = 1.0


class _Meter:
    def __init__(self) -> None:
        self.calls: list[None] = []
        self.latency_seconds = 0.0

    def count(self, **_: object) -> None:
        self.calls.append(None)
        time.sleep(self.latency_seconds)


def run() -> list[Target]:
    # moto's memory would count towards the peak of every process that later benchmarks start.
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:
        return apart.submit(_measure).result()


def _measure() -> list[Target]:
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", MOTO_EC2_LOAD_DEFAULT_AMIS="false")
    os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
    os.environ.pop("AWS_PROFILE", None)
    from botocore.handlers import BUILTIN_HANDLERS
    from moto import mock_aws

    meter = _Meter()
    BUILTIN_HANDLERS.append(("before-call", meter.count))
    with mock_aws():
        accounts = [_account(number, clusters=1) for number in range(ACCOUNTS)]
        crowded = _account(ACCOUNTS, clusters=CROWD)
        tenth = _calls_a_thing(meter, accounts[: ACCOUNTS // 10], ACCOUNTS // 10)
        full = _calls_a_thing(meter, accounts, ACCOUNTS)
        crowd = _calls_a_thing(meter, [crowded], CROWD)

        meter.latency_seconds = LATENCY_SECONDS
        started = time.perf_counter()
        _calls_a_thing(meter, accounts[:1], 1)
        share = (time.perf_counter() - started) / (len(meter.calls) * LATENCY_SECONDS)
    return [
        Target("calls against accounts × regions + clusters + pools", full, 1.5, "×"),
        Target("the same, in a crowded account", crowd, 1.5, "×"),
        Target("that ratio against a tenth of the accounts'", full / tenth, 1, "×"),
        Target("time against the same calls in turn", share, 0.6, "×"),
    ]


def _account(number: int, clusters: int) -> Account:
    from tonnage.clouds.aws.access import ALWAYS_ENABLED, AwsAccess

    name = str(100_000_000_000 + number)
    role = f"arn:aws:iam::{name}:role/tonnage-read"
    now = datetime.now(UTC)
    account = Account(
        id=name, cloud="aws", name=name, created_at=now, role_arn=role, regions=ALWAYS_ENABLED
    )
    eks = AwsAccess(account).client("eks", ALWAYS_ENABLED[number % len(ALWAYS_ENABLED)])
    for index in range(clusters):
        eks.create_cluster(name=f"c{index}", roleArn=role, resourcesVpcConfig={})
        for group in GROUPS:
            eks.create_nodegroup(
                clusterName=f"c{index}", nodegroupName=group, nodeRole=role, subnets=["subnet-1"]
            )
    return account


def _calls_a_thing(meter: _Meter, accounts: list[Account], clusters: int) -> float:
    from tonnage.clouds.registry import reader_for

    meter.calls.clear()
    listings = [reader_for(account).scan() for account in accounts]
    regions = sum(len(listing.listed_regions) for listing in listings)
    pools = sum(len(cluster.pools) for listing in listings for cluster in listing.clusters)
    if (regions, pools) != (17 * len(accounts), len(GROUPS) * clusters):
        raise SystemExit(f"the scan read {regions} regions and {pools} pools: {listings[0].errors}")
    print(f"{regions:5} regions {clusters:4} clusters {pools:4} pools {len(meter.calls):5} calls")
    return len(meter.calls) / (regions + clusters + pools)
