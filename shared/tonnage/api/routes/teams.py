"""Routes for the rules that name teams."""

from tonnage.api.endpoints import Call, Routes
from tonnage.model.teams import TeamRules
from tonnage.storage.statements import Teams

routes = Routes("teams")


@routes.add("GET", "/v1/teams", "read")
def get_teams(call: Call) -> TeamRules:
    """Read the team rules, in order."""
    return Teams(call.services.records).get()


@routes.add("PUT", "/v1/teams", "admin")
def set_teams(call: Call, body: TeamRules) -> TeamRules:
    """Replace the team rules. They apply at once to every month that is not closed."""
    Teams(call.services.records).put(body)
    return body
