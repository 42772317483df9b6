"""The OpenAPI document, generated from the routes. `make openapi` writes it to docs/."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any, Final

import msgspec

from tonnage.api import routes
from tonnage.api.auth import SCOPES
from tonnage.api.endpoints import MAX_IDEMPOTENCY_KEY, Answer, Call, Endpoint, Routes
from tonnage.api.replies import JSON, PROBLEM_JSON, Problem

Json = dict[str, Any]
SchemaOf = Callable[[Any], Json]

_FILE_TYPES: Final = ("text/csv", JSON, "application/octet-stream")
_SECURITY: Final = {
    "iam": {
        "type": "apiKey",
        "in": "header",
        "name": "Authorization",
        "description": "AWS Signature Version 4 for the service execute-api.",
        "x-amazon-apigateway-authtype": "awsSigv4",
    },
    "metrics": {"type": "http", "scheme": "bearer", "description": "The metrics token."},
    "collector": {"type": "http", "scheme": "bearer", "description": "A collector token."},
    "bearer": {
        "type": "http",
        "scheme": "bearer",
        "description": "A JWT with the route's scope, or the token of `tonnage serve`.",
    },
}

_own = Routes("description")
ROUTES: Final = (*routes.ALL, _own)


@_own.add("GET", "/openapi.json", "read")
def describe_api(call: Call) -> Json:
    """This document."""
    return document()


def document() -> Json:
    tagged = [(group.tag, endpoint) for group in ROUTES for endpoint in group.endpoints]
    schema_of, components = _schemas(endpoint for _, endpoint in tagged)
    paths: dict[str, Json] = {}
    for tag, endpoint in tagged:
        operation = _operation(tag, endpoint, schema_of)
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tonnage", "version": "1"},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": _SECURITY},
    }


def _schemas(endpoints: Iterable[Endpoint]) -> tuple[SchemaOf, Json]:
    kinds: list[Any] = [Problem]
    for endpoint in endpoints:
        kinds += [endpoint.body, *(answer.type for answer in endpoint.answers)]
    kinds = [kind for kind in kinds if kind not in (None, bytes)]
    schemas, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    return dict(zip(kinds, schemas, strict=True)).__getitem__, components


def _operation(tag: str, endpoint: Endpoint, schema_of: SchemaOf) -> Json:
    summary, _, description = inspect.cleandoc(endpoint.summary).partition("\n\n")
    security: list[Json] = [{"iam": []}, {"bearer": [endpoint.scope]}]
    if endpoint.scope not in SCOPES:
        security = [{endpoint.scope: []}]
    operation: Json = {
        "operationId": endpoint.name,
        "tags": [tag],
        "summary": summary,
        "security": security,
        "parameters": _parameters(endpoint),
        "responses": _responses(endpoint.answers, schema_of),
    }
    if description:
        operation["description"] = description
    if endpoint.body is bytes:
        operation["requestBody"] = {"required": True, "content": {key: {} for key in _FILE_TYPES}}
    elif endpoint.body:
        required = any(field.required for field in msgspec.structs.fields(endpoint.body))
        content = {JSON: {"schema": schema_of(endpoint.body)}}
        operation["requestBody"] = {"required": required, "content": content}
    return operation


def _parameters(endpoint: Endpoint) -> list[Json]:
    parameters: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    if endpoint.query:
        query = msgspec.json.schema(endpoint.query)["$defs"][endpoint.query.__name__]
        parameters += [
            {"name": name, "in": "query", "required": name in query["required"], "schema": schema}
            for name, schema in query["properties"].items()
        ]
    if any(answer.status == 202 for answer in endpoint.answers):
        key = {"type": "string", "maxLength": MAX_IDEMPOTENCY_KEY}
        parameters.append({"name": "Idempotency-Key", "in": "header", "schema": key})
    return parameters


def _responses(answers: Iterable[Answer], schema_of: SchemaOf) -> Json:
    responses: Json = {}
    for answer in answers:
        blank = {"description": HTTPStatus(answer.status).phrase}
        response = responses.setdefault(str(answer.status), blank)
        if answer.type is not None:
            content = response.setdefault("content", {})
            content[answer.media_type] = {"schema": schema_of(answer.type)}
    content = {PROBLEM_JSON: {"schema": schema_of(Problem)}}
    return responses | {"default": {"description": "An error", "content": content}}


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(document())) + b"\n")
