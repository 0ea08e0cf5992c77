"""Builds the OpenAPI document from the endpoints and types that serve the requests."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from cutline.http import problems
from cutline.http.endpoint import Endpoint
from cutline.http.fields import IdempotencyKey
from cutline.http.settings import ServiceSettings

_ERROR_DESCRIPTIONS = {
    400: "The request does not fit this document.",
    401: "The key or the token is missing or wrong.",
    403: "The token does not allow this. Or the request has no key, and comes from elsewhere.",
    404: "There is no such board, player or profile.",
    408: "The body took too long to arrive.",
    409: "The board's state rules the request out.",
    413: "The body is too large.",
    415: "The body is not application/json.",
    422: "The request is well formed, and the board's rules refuse it.",
    429: "The player is being written too often.",
    503: "Redis is not answering, or the service is overloaded.",
}


def build_openapi_document(endpoints: Sequence[Endpoint], settings: ServiceSettings) -> dict[str, Any]:
    endpoints = [endpoint for endpoint in endpoints if endpoint.documented]
    types: list[Any] = [problems.Problem, IdempotencyKey]
    for endpoint in endpoints:
        endpoint_types = endpoint.body, *_get_response_types(endpoint)
        types += [each for each in endpoint_types if each and not isinstance(each, str | list)]
    type_schemas, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(types, type_schemas, strict=True))
    for component in components.values():
        for member in component.get("properties", {}).values():
            # Client generators treat a property that has a default as always present.
            member.pop("default", None)
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        described = _describe_endpoint(endpoint, schemas)
        described["security"] = _build_security(endpoint, settings)
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = described
    problem = {problems.MEDIA_TYPE: {"schema": schemas[problems.Problem]}}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Cutline",
            "version": version("cutline"),
            "description": "Exact ranks for the top of a leaderboard, and bounded percentiles for the rest.",
        },
        "paths": paths,
        "components": {
            "schemas": components,
            "responses": {
                f"Problem{status}": {"description": description, "content": problem}
                for status, description in _ERROR_DESCRIPTIONS.items()
            },
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer"},
                "token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"},
                "token_in_query": {"type": "apiKey", "in": "query", "name": "token"},
            },
        },
    }


def _build_security(endpoint: Endpoint, settings: ServiceSettings) -> list[dict[str, list[str]]]:
    if endpoint.access in ("profiles", "write", "admin"):
        return [{"key": []}]
    if endpoint.access == "submit":
        return [{"key": []}] if settings.has_keys else []
    if endpoint.access == "open" or not (settings.guards_reads or settings.public):
        return []
    tokens = ["token", "token_in_query"] if endpoint.allows_token and settings.token_secret else []
    # On a public service a key is optional, since `profiles=true` needs it.
    optional: list[dict[str, list[str]]] = [{}] if endpoint.access == "read" and settings.public else []
    return [*optional, *({scheme: list[str]()} for scheme in ("key", *tokens))]


def _get_response_types(endpoint: Endpoint) -> tuple[Any, ...]:
    return endpoint.response_type if isinstance(endpoint.response_type, tuple) else (endpoint.response_type,)


def _describe_endpoint(endpoint: Endpoint, schemas: dict[Any, Any]) -> dict[str, Any]:
    summary, _, details = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    by_query = "{player}" not in endpoint.path and any(
        each.name == "player" for each in endpoint.param_fields
    )
    described = {
        "operationId": (endpoint.operation_id or endpoint.handler.__name__)
        + ("_by_query" if by_query else ""),
        "summary": summary,
        "description": details,
        "parameters": _build_parameters(endpoint),
        "responses": _build_responses(endpoint, schemas),
    }
    if endpoint.idempotent:
        # Narrower than a row's own key, because a header carries only ASCII and loses spaces at its ends.
        schema = schemas[IdempotencyKey] | {"pattern": "^[!-~]([ -~]*[!-~])?$"}
        described["parameters"] = [
            *described["parameters"],
            {"name": "Idempotency-Key", "in": "header", "required": False, "schema": schema},
        ]
    if endpoint.body is not None:
        content = {"application/json": {"schema": schemas[endpoint.body]}}
        described["requestBody"] = {"required": True, "content": content}
    return described


def _build_parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    (shape,) = msgspec.json.schema(endpoint.params)["$defs"].values()
    parameters = []
    for name, schema in shape["properties"].items():
        # A parameter that is left out is None, but none can be sent as null.
        choices = [each for each in schema.pop("anyOf", []) if each != {"type": "null"}]
        schema |= choices[0] if len(choices) == 1 else {"anyOf": choices} if choices else {}
        if schema.get("default", True) is None:
            del schema["default"]
        location = "path" if f"{{{name}}}" in endpoint.path else "query"
        parameters.append(
            {"name": name, "in": location, "required": name in shape["required"], "schema": schema}
        )
    return parameters


def _build_responses(endpoint: Endpoint, schemas: dict[Any, Any]) -> dict[str, Any]:
    responses: dict[str, Any] = {}
    if endpoint.response_type is None:
        responses["204"] = {"description": "Done."}
    elif isinstance(endpoint.response_type, str | list):
        media_types = (
            [endpoint.response_type] if isinstance(endpoint.response_type, str) else endpoint.response_type
        )
        texts = {each: {"schema": {"type": "string"}} for each in media_types if "octet" not in each}
        binary = {each: {"schema": {"type": "string", "format": "binary"}} for each in media_types}
        responses["200"] = {"description": "OK.", "content": binary | texts}
    else:
        first, *others = (schemas[each] for each in _get_response_types(endpoint))
        content = {"application/json": {"schema": {"anyOf": [first, *others]} if others else first}}
        responses["200"] = {"description": "OK.", "content": content}
    if endpoint.has_etag:
        header = {"required": True, "schema": {"type": "string"}}
        responses["200"]["headers"] = {"ETag": header, "Cache-Control": header}
        responses["304"] = {"description": "The answer still has the ETag given in If-None-Match."}
    responses["414"] = {"description": "The URL is over 64 KB."}
    statuses = {403, 503}
    for applies, more in (
        (endpoint.access != "open", {401}),
        (endpoint.takes_params, {400, 404, 422}),
        (endpoint.body is not None, {408, 413, 415}),
        (endpoint.access in ("submit", "write", "admin") or endpoint.takes_params, {409}),
        (
            endpoint.access in ("submit", "write")
            and endpoint.takes_board
            and endpoint.method in ("POST", "PUT"),
            {429},
        ),
    ):
        statuses |= more if applies else set()
    return responses | {
        str(each): {"$ref": f"#/components/responses/Problem{each}"} for each in sorted(statuses)
    }
