"""Other types that a node could be, and what it would then cost."""

import re
from functools import lru_cache

from msgspec.structs import replace

from tonnage.model.inventory import Node
from tonnage.pricing.built_in import built_in_price
from tonnage.pricing.burstable import burstable
from tonnage.pricing.catalog import InstanceType, catalog, find_type, type_key
from tonnage.pricing.ladder import Ladder

Named = tuple[str, InstanceType]


@lru_cache(maxsize=1024)
def smaller_types(instance_type: str | None) -> tuple[Named, ...]:
    """The smaller types of a family that keep its GPUs, cheapest first."""
    own, family = find_type(instance_type), _family(type_key(instance_type))
    if own is None:
        return ()
    return tuple(
        (name, other)
        for name, other in _by_price()
        if _family(name) == family
        and other.cpu <= own.cpu
        and other.memory_gib <= own.memory_gib
        and (other.cpu, other.memory_gib) != (own.cpu, own.memory_gib)
        and other.gpus >= own.gpus
        # GCP's shared-core types carry the e2 name, but are another kind of machine.
        and (burstable(name) is None) == (burstable(instance_type) is None)
    )


@lru_cache(maxsize=1024)
def fixed_performance_type(instance_type: str | None) -> str | None:
    """The cheapest type of the same architecture, at least as large, that never throttles."""
    own = find_type(instance_type)
    fitting = (
        name
        for name, other in _by_price()
        if own is not None
        and (other.cloud, other.architecture) == (own.cloud, own.architecture)
        and other.cpu >= own.cpu
        and other.memory_gib >= own.memory_gib
        # Flex types also promise only a baseline.
        and not (burstable(name) or "-flex." in name)
    )
    return next(fitting, None)


def as_type(node: Node, instance_type: str) -> Node:
    """A new machine in the node's place, without the prices that belong to the present one."""
    return replace(
        node,
        instance_type=instance_type,
        provider_id=None,
        hourly_cost=None,
        source_hourly_price=None,
    )


def hourly_price_as(ladder: Ladder, node: Node, instance_type: str) -> float | None:
    """Like with like: from the node's own rung, or else at its present discount from the list."""
    other = as_type(ladder.as_bought(node), instance_type)
    present, quoted = ladder.quote(node), ladder.quote(other)
    if present.hourly_price is None:
        return None
    if quoted.source == present.source:
        return quoted.hourly_price
    before, after = built_in_price(node), built_in_price(other)
    if not (before and before.hourly_price and after and after.hourly_price):
        return None
    return present.hourly_price * after.hourly_price / before.hourly_price


def _family(key: str) -> str:
    """m7i-flex.large is m7i-flex; n2-highmem-4 is n2; a2-ultragpu-1g is a2-ultragpu."""
    if key.startswith("custom-"):
        return "n1"
    return key.partition(".")[0] if "." in key else re.split(r"-(?![a-z]+gpu)", key)[0]


@lru_cache(maxsize=1)
def _by_price() -> list[Named]:
    priced = [(name, known) for name, known in catalog().types.items() if known.hourly_price]
    return sorted(priced, key=lambda entry: (entry[1].hourly_price, entry[0]))
