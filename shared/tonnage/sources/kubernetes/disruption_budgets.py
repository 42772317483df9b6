"""Pod disruption budgets that allow no eviction."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Final

from msgspec import field

from tonnage.sources.kubernetes.client import BestEffortReader
from tonnage.sources.kubernetes.objects import Metadata, Object, Part

DISRUPTION_BUDGETS: Final = ["/apis/policy/v1/poddisruptionbudgets"]


class _Expression(Part):
    key: str
    operator: str
    values: list[str] = field(default_factory=list)

    def matches(self, labels: Mapping[str, str]) -> bool:
        by_key = self.operator in ("Exists", "DoesNotExist")
        is_met = self.key in labels if by_key else labels.get(self.key) in self.values
        return is_met == (self.operator in ("Exists", "In"))


class _Selector(Part):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: list[_Expression] = field(default_factory=list)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            each.matches(labels) for each in self.match_expressions
        )


class _Spec(Part):
    # An empty selector covers the whole namespace, and an absent one nothing.
    selector: _Selector | None = None


class _Status(Part):
    disruptions_allowed: int = 0


class _Budget(Object):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class DisruptionBudgets:
    def __init__(self, reader: BestEffortReader) -> None:
        budgets = reader.items(
            DISRUPTION_BUDGETS, _Budget, "Disruption budgets that keep nodes are not shown"
        )
        self.are_known = budgets is not None
        self._exhausted: dict[str, list[tuple[str, _Selector]]] = defaultdict(list)
        for each in budgets or ():
            if each.status.disruptions_allowed < 1 and each.spec.selector is not None:
                self._exhausted[each.metadata.namespace].append(
                    (each.metadata.name, each.spec.selector)
                )

    def exhausted_for(self, pod: Metadata) -> list[str]:
        budgets = self._exhausted.get(pod.namespace, [])
        return [name for name, selector in budgets if selector.matches(pod.labels)]
