"""The usage of burstable nodes, which are the only ones whose price depends on it."""

from collections import Counter
from collections.abc import Sequence

from tonnage.model.grouping import grouped
from tonnage.pricing.burstable import burstable
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.day_nodes import Stay
from tonnage.sources.prometheus.machines import Machine
from tonnage.sources.prometheus.node_sources import choose_sources, read_reporting_hosts
from tonnage.sources.prometheus.node_usage import TallyReader, with_own_usage
from tonnage.sources.prometheus.survey import Survey


def add_own_usage(client: PrometheusClient, survey: Survey, stays: Sequence[Stay]) -> None:
    """Usage under a name or an address that two machines had could be either's."""
    uses = Counter(word for stay in stays for word in {stay.node.name, stay.address})
    machines = [
        Machine(stay.node.name, "", stay.address if uses[stay.address] == 1 else "")
        for stay in stays
        if burstable(stay.node.instance_type) and uses[stay.node.name] == 1
    ]
    if not machines:
        return
    sources = choose_sources(machines, read_reporting_hosts(client, survey.window))
    nodes = [stay.node for stay in stays]
    reader = TallyReader(client, survey.scraping, survey.ceilings, machines, nodes)
    tallies = grouped(reader.read(survey.window, sources), lambda tally: tally.node)
    for stay in stays:
        if (name := stay.node.name) in tallies:
            stay.node = with_own_usage(stay.node, sources[name], tallies[name])
