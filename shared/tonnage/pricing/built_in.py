"""What a rung of the price ladder answers, and the `built_in` rung: the shipped table."""

import re
from typing import Final, Literal, NamedTuple

from tonnage.model.clouds import CLOUDS, Cloud
from tonnage.model.inventory import Node
from tonnage.model.prices import NodePrice, PriceSource
from tonnage.pricing.catalog import ATTACHED_PRICES, find_type, gpu_name, takes_attached_gpus

Doubt = Literal[
    "spot", "windows", "region", "rate", "gpus", "source", "premium", "no_premium", "pod_rate"
]
# Far above any machine's price, and low enough that sums stay exact to the cent.
MAX_HOURLY_PRICE: Final = 1_000_000
# The user's own prices are taken to include every charge.
OWN_SOURCES: Final = frozenset({"upload", "cluster"})


class Quote(NamedTuple):
    """A price, and each way in which it may not fit the node."""

    hourly_price: float | None
    source: PriceSource
    doubts: tuple[Doubt, ...] = ()

    def node_price(self) -> NodePrice:
        if self.source == "unpriced":
            return NodePrice(None, "unpriced", None)
        return NodePrice(self.hourly_price, self.source, "estimated" if self.doubts else "accurate")

    def plus(self, hourly_price: float, doubt: Doubt) -> "Quote":
        total = round((self.hourly_price or 0.0) + hourly_price, 8)
        return Quote(total, self.source, (*self.doubts, doubt))


UNPRICED: Final = Quote(None, "unpriced")


def is_price(rate: float | None) -> bool:
    """No cloud gives a machine away, so its 0 means that it does not know. NaN fails too."""
    return rate is not None and 0 < rate <= MAX_HOURLY_PRICE


def built_in_price(node: Node) -> Quote | None:
    """Price a node by its type, never by the capacity it reports, which is a little less."""
    known = find_type(node.instance_type)
    gpu_price = attached_gpu_price(node)
    if known is None or known.hourly_price is None or gpu_price is None:
        return None
    misfits: dict[Doubt, bool] = {
        "spot": is_spot(node),
        "windows": is_windows(node),
        "region": outside(node, known.cloud),
    }
    doubts = tuple(doubt for doubt, applies in misfits.items() if applies)
    return Quote(round(known.hourly_price + gpu_price, 8), "built_in", doubts)


def attached_gpu_price(node: Node) -> float | None:
    """What GPUs add to an n1 machine; `None` when it has some but their number or model is unknown.

    The GPUs are most of such a node's cost, so the machine's price alone would be a wrong answer.
    """
    has_gpus = node.gpu_model if node.gpus is None else node.gpus
    if not has_gpus or not takes_attached_gpus(node.instance_type):
        return 0.0
    each = ATTACHED_PRICES.get(gpu_name(node.gpu_model) or "")
    return None if each is None or node.gpus is None else each * node.gpus


def is_spot(node: Node) -> bool:
    return node.capacity_type == "spot"


def is_windows(node: Node) -> bool:
    return (node.os or "").lower().startswith("windows")


def place_of(node: Node) -> str:
    return (node.region or node.zone or "").strip().lower()


def outside(node: Node, cloud: Cloud) -> bool:
    """Whether the node is known to run elsewhere than where the shipped prices apply."""
    place = place_of(node)
    # A zone is its region and a letter: us-east-1a, us-central1-a.
    return bool(place) and not re.fullmatch(CLOUDS[cloud].priced_region + "(-?[a-z])?", place)
