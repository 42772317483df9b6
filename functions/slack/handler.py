"""Verifies, queues and acknowledges Slack's commands."""

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver, Response
from aws_lambda_powertools.utilities.typing import LambdaContext

from tonnage.api.endpoints import raw_body
from tonnage.api.replies import as_response
from tonnage.api.slack import PATH, answer_slack
from tonnage.hosts.aws import Event, answer_logged, host, logger, secret

app = APIGatewayHttpResolver()


@app.post(PATH)
def command() -> Response[str | bytes]:
    event = app.current_event
    reply = answer_slack(
        host().services, lambda: secret("slack/signing-secret"), event.headers, raw_body(event)
    )
    return as_response(reply)


@logger().inject_lambda_context
def handler(event: Event, context: LambdaContext) -> Event:
    return answer_logged(app.resolve, event, context)
