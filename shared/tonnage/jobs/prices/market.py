"""The clouds' rates for some nodes, from what is stored. No cloud is called."""

from collections.abc import Sequence
from datetime import date

from tonnage.jobs.engine.services import Services
from tonnage.model.clouds import cloud_of_type
from tonnage.model.inventory import Node
from tonnage.model.price_book import Rates
from tonnage.model.prices import Market
from tonnage.pricing.book.rates import NodeKey, RateLookup, node_keys
from tonnage.storage.prices import PriceStore


def market_for(
    services: Services, nodes: Sequence[Node], *, prefer_effective: bool, day: date | None = None
) -> Market:
    """With `day`, that day's bill. Every rate from another date is then marked as estimated."""
    wanted = node_keys(nodes)
    return _lookup(services, wanted, day).market(wanted, prefer_effective)


def is_final(
    services: Services, nodes: Sequence[Node], *, prefer_effective: bool, day: date
) -> bool:
    """False while the day's bill is awaited, or if some node takes a rate from another date.

    Leave out the nodes that the cluster's own prices cover. With no account linked it is true.
    """
    wanted = node_keys(nodes)
    return _lookup(services, wanted, day).is_final(wanted, prefer_effective)


def _lookup(services: Services, wanted: set[NodeKey], day: date | None) -> RateLookup:
    store = PriceStore(services.blobs)
    rates = store.rates.get() if wanted else None
    instances = store.effective.get() if rates and any(w.instance_id for w in wanted) else None
    bills = None
    if day:
        clouds = filter(None, {cloud_of_type(key.instance_type) for key, _ in wanted if key})
        stored = {cloud: store.day(cloud, day).get() for cloud in clouds}
        bills = {cloud: dict(bill) for cloud, bill in stored.items() if bill is not None}
    return RateLookup(rates or Rates(), instances or {}, services.now(), bills)
