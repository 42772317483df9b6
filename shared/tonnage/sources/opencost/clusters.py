"""Picks one cluster from a server that may hold several."""

import re
from collections.abc import Collection
from typing import Final

from tonnage.model.errors import InvalidInputError, SourceError
from tonnage.model.notices import listed
from tonnage.sources.opencost.replies import Item

_SELECTOR: Final = re.compile(r"""\s*\{?\s*cluster(?:_id)?\s*=\s*(["']?)([^"'{},~]+?)\1\s*\}?\s*""")
_MOST_LISTED: Final = 20


def selected_cluster(selector: str | None) -> str | None:
    if not (selector and selector.strip()):
        return None
    if match := _SELECTOR.fullmatch(selector):
        return match[2]
    raise InvalidInputError(
        "invalid_selector",
        'with OpenCost and Kubecost a selector can only name a cluster; write cluster="NAME"',
    )


class ClusterFilter:
    """Keeps the wanted cluster's rows, and refuses to mix clusters when none was named."""

    def __init__(self, wanted: str | None) -> None:
        self._wanted = wanted
        self.seen: set[str] = set()

    def keeps(self, item: Item) -> bool:
        cluster = item.properties.cluster if item.properties else None
        if cluster:
            self.seen.add(cluster)
        return self._wanted is None or cluster == self._wanted


def refuse_several(wanted: str | None, seen: Collection[str]) -> None:
    if wanted is None and len(seen) > 1:
        raise SourceError(
            "several_clusters",
            f"the source holds {len(seen)} clusters ({listed(seen, _MOST_LISTED)}); "
            f'pick one with a selector such as cluster="{min(seen)}"',
        )


def refuse_absent(wanted: str | None, seen: Collection[str]) -> None:
    if wanted is not None and seen and wanted not in seen:
        raise SourceError(
            "unknown_cluster",
            f'the source has no cluster "{wanted}"; '
            f"change the selector to one of {listed(seen, _MOST_LISTED)}",
        )
