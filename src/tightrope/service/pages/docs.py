"""/docs: each request of the OpenAPI document, with a command that makes it."""

import json
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from tightrope.files.specs import Spec
from tightrope.service.pages.examples import bodies
from tightrope.service.pages.rendering import render

Schema = dict[str, Any]


class Key(NamedTuple):
    name: str
    type: str
    required: bool
    meaning: str


class Operation(NamedTuple):
    name: str
    request: str
    description: str
    command: str
    keys: list[Key]
    reply: list[Key]


def html(document: dict[str, Any], url: str, specs: Mapping[str, Spec]) -> str:
    schemas, token = document["components"]["schemas"], "security" in document
    operations = [
        (method.upper(), path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    bandits = list(specs)
    examples = bodies(specs[bandits[0]])  # the document's own have lost their nulls
    shown = [
        Operation(
            operation["operationId"],
            f"{method} {path}",
            operation["description"],
            _command(url, path, operation, bandits[0], token, examples.get(operation["operationId"])),
            _keys(_json(operation.get("requestBody")).get("schema"), schemas) + _query(operation),
            _keys(_json(operation["responses"]["200"]).get("schema"), schemas),
        )
        for method, path, operation in operations
    ]
    return render("docs.html", operations=shown, bandits=bandits, token=token)


def _command(url: str, path: str, operation: dict[str, Any], bandit: str, token: bool, example: object) -> str:
    query = "".join(f"?{key.name}=example-1" for key in _query(operation) if key.required)
    lines = ["curl " + shlex.quote(url + path.format(name=quote(bandit, safe="")) + query)]
    if token:
        lines.append('-H "Authorization: Bearer $TIGHTROPE_TOKEN"')
    if example:
        body = json.dumps(example, ensure_ascii=False)
        lines += ["-H 'Content-Type: application/json'", f"-d {shlex.quote(body)}"]
    return " \\\n  ".join(lines)


def _json(part: dict[str, Any] | None) -> Any:
    return (part or {}).get("content", {}).get("application/json", {})


def _query(operation: dict[str, Any]) -> list[Key]:
    given = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
    return [Key(each["name"], "in the query", each["required"], each["description"]) for each in given]


def _keys(schema: Schema | None, schemas: dict[str, Schema]) -> list[Key]:
    schema = _resolved(schema or {}, schemas)
    return [
        Key(key, _type(value, schemas), key in schema.get("required", ()), value.get("description", ""))
        for key, value in schema.get("properties", {}).items()
    ]


def _type(schema: Schema, schemas: dict[str, Schema]) -> str:
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(_type(member, schemas) for member in members))
    return str(_resolved(schema, schemas).get("type", "any"))


def _resolved(schema: Schema, schemas: dict[str, Schema]) -> Schema:
    return schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
