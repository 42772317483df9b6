"""Invented days, and a user's view of statements."""

from datetime import UTC, date, datetime, timedelta

from tonnage.jobs.accrual.days import accrue_facts
from tonnage.jobs.engine.submit import draft
from tonnage.model.days import DayFacts
from tonnage.model.inventory import Inventory, Node, Placement, Workload

GIB = 1024**3
FEBRUARY = {"from": "2026-02-01", "to": "2026-03-01"}
GROUPINGS = ("namespace", "workload", "team", "cluster", "label:team")


def machine(instance_type="m5.xlarge", hours=24, instance="i-0a"):
    return Node(
        name=instance,
        provider_id=f"aws:///us-east-1a/{instance}",
        instance_type=instance_type,
        region="us-east-1",
        hours=hours,
    )


def shop_day(day, coverage=1.0, instance_type="m5.xlarge", instance="i-0a", **more):
    """An m5.xlarge costs 4.608 a day. `shop` pays a quarter of it, and `data` the rest."""
    hours = 24 * coverage
    inventory = Inventory(
        origin="prometheus",
        nodes=[machine(instance_type, hours, instance)],
        workloads=[
            Workload("shop", "Deployment", "web", {"team": "retail"}),
            Workload("data", "StatefulSet", "db"),
        ],
        placements=[
            Placement(0, 0, 1, 1, 4 * GIB, 0.25, 2 * GIB, hours=hours),
            Placement(1, 0, 1, 3, 12 * GIB, hours=hours),
        ],
    )
    known = {"has_volume_metrics": True, "has_service_metrics": True} | more
    return DayFacts(date=day, coverage=coverage, inventory=inventory, **known)


def dates(first, count):
    return [date.fromisoformat(first) + timedelta(offset) for offset in range(count)]


def set_clock(portal, moment):
    portal.clock.ahead = datetime.fromisoformat(moment).replace(tzinfo=UTC) - datetime.now(UTC)
    return portal


def store(portal, cluster, *days):
    """Returns why each was not stored, if it was not."""
    services = portal.services
    known = services.clusters.get(cluster.rpartition("/")[2])
    jobs = (draft(services, "day_accrual", known.id, "accrue_day") for _ in days)
    return [accrue_facts(services, known, day, job) for day, job in zip(days, jobs, strict=True)]


def statement(portal, period=FEBRUARY, **query):
    return portal.get("/v1/statements", **period, **query)


def export(portal, form, period=FEBRUARY, **query):
    reply = portal.http.get("/v1/statements", params={**period, "format": form, **query})
    assert reply.status_code == 200, reply.text
    return reply.content


def costs(document, field="cost"):
    return {row["name"]: row[field] for row in document["rows"]}


def codes(document):
    return {notice["code"] for notice in document["warnings"]}


def set_teams(portal, *rules):
    reply = portal.http.put("/v1/teams", json={"rules": rules})
    assert reply.status_code == 200, reply.text


def run(portal, path, **body):
    reply = portal.http.post(path, json=body)
    assert reply.status_code == 202, reply.text
    return portal.ended(reply.headers["Location"])


def close(portal, month="2026-02", **body):
    return run(portal, f"/v1/statements/{month}/close", **body)
