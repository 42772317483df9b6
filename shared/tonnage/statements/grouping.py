"""Which row of a statement a charge goes to, and which team pays."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import repeat

from tonnage.model.errors import InvalidInputError
from tonnage.model.inventory import label_key
from tonnage.model.teams import UNOWNED, TeamRule
from tonnage.statements.periods import ClusterDays
from tonnage.statements.rollup import RollUp

# Takes a day and its rows' namespaces.
Namer = Callable[[RollUp, list[str]], list[str]]


def team_of(
    rules: Sequence[TeamRule],
    cluster_id: str,
    cluster_name: str,
    namespace: str,
    labels: Mapping[str, str],
) -> str:
    """The team of the first rule that matches. `labels` are a `Payer`'s."""
    here = _in_namespace(_in_cluster(rules, cluster_id, cluster_name), namespace)
    return _team_by_labels(here, labels)


def _in_cluster(rules: Sequence[TeamRule], cluster_id: str, name: str) -> list[TeamRule]:
    return [
        rule
        for rule in rules
        if rule.cluster in (None, cluster_id, name) or fnmatchcase(name, rule.cluster or "")
    ]


def _in_namespace(rules: Sequence[TeamRule], name: str) -> list[TeamRule]:
    return [rule for rule in rules if rule.namespace is None or fnmatchcase(name, rule.namespace)]


def _team_by_labels(rules: Sequence[TeamRule], labels: Mapping[str, str]) -> str:
    """For rules whose other conditions are known to hold."""
    for rule in rules:
        if rule.labels and not all(_has(labels, key, glob) for key, glob in rule.labels.items()):
            continue
        if team := rule.team or labels.get(label_key(rule.team_from_label or "")):
            return team
    return UNOWNED


def labels_of(rules: Sequence[TeamRule]) -> list[str]:
    """The keys that the rules look at, as they spell them."""
    keys = (key for rule in rules for key in (*rule.labels, rule.team_from_label))
    return sorted({key for key in keys if key})


def _has(labels: Mapping[str, str], key: str, glob: str) -> bool:
    value = labels.get(label_key(key))
    return value is not None and fnmatchcase(value, glob)


def checked_grouping(by: str) -> str:
    kind, _, key = by.partition(":")
    if by in ("namespace", "workload", "team", "cluster") or (kind == "label" and key.strip()):
        return by
    message = f'cannot group by "{by[:80]}"; use namespace, workload, team, cluster or label:KEY'
    raise InvalidInputError("invalid_grouping", message)


def has_unowned(by: str) -> bool:
    return by == "team" or by.startswith("label:")


def namer(by: str, rules: Sequence[TeamRule], cluster: ClusterDays) -> Namer:
    """By cluster, the name is its id: clusters share names, and change them."""
    if by == "team":
        return _Teams(rules, cluster).of
    if by == "cluster":
        return lambda _, namespaces: [cluster.id] * len(namespaces)
    if by == "workload":
        return lambda day, namespaces: list(map("/".join, _columns(day, namespaces, ["workload"])))
    if by == "namespace":
        return lambda _, namespaces: namespaces
    column = f"label:{label_key(by.partition(':')[2].strip())}"
    return lambda day, namespaces: [
        value or UNOWNED for _, value in _columns(day, namespaces, [column])
    ]


def namespaces_of(day: RollUp) -> list[str]:
    return day.text("namespace") or []


class _Teams(dict[tuple[str, ...], str]):
    """The team of each namespace and set of values, worked out when it is first met."""

    def __init__(self, rules: Sequence[TeamRule], cluster: ClusterDays) -> None:
        rules = _in_cluster(rules, cluster.id, cluster.name)
        self._rules_in = cache(partial(_in_namespace, rules))
        self._keys = [label_key(key) for key in labels_of(rules)]

    def __missing__(self, row: tuple[str, ...]) -> str:
        labels = {key: value for key, value in zip(self._keys, row[1:], strict=True) if value}
        return self.setdefault(row, _team_by_labels(self._rules_in(row[0]), labels))

    def of(self, day: RollUp, namespaces: list[str]) -> list[str]:
        columns = _columns(day, namespaces, [f"label:{key}" for key in self._keys])
        return list(map(self.__getitem__, columns))


def _columns(day: RollUp, namespaces: list[str], names: Sequence[str]) -> "zip[tuple[str, ...]]":
    """Each row's namespace, and then its value in each of these columns."""
    return zip(namespaces, *(day.text(name) or repeat("") for name in names), strict=False)
