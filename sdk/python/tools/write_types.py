"""Reads the OpenAPI document, and prints amberbox/types.py.

What a request can hold becomes a TypedDict, and the rest frozen dataclasses.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

HEADER = '''# Generated from the OpenAPI document by `make sdk-generate`. Do not edit.
"""The JSON of the API. Requests and policies are dicts, and replies are dataclasses."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Required, TypedDict
'''

SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
# A repr may end up in a log.
CREDENTIALS = {("Key", "key"), ("Port", "url")}


def references(node: object, schemas: dict[str, Schema]) -> Iterator[str]:
    """Yields the names of the schemas that a part of the document leads to."""
    if isinstance(node, dict) and "$ref" in node:
        name = annotation(node)
        yield name
        yield from references(schemas[name], schemas)
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from references(child, schemas)


def annotation(schema: Schema) -> str:
    match schema:
        case {"$ref": str(ref)}:
            return ref.rpartition("/")[2]
        case {"type": [kind, "null"]}:
            return annotation({**schema, "type": kind}) + " | None"
        case {"title": str(title)}:
            return title
        case {"oneOf": choices}:
            return " | ".join(map(annotation, choices))
        case {"enum": values}:
            return f"Literal{values}"
        case {"format": "date-time"}:
            return "datetime"
        case {"type": "array", "items": items}:
            return f"list[{annotation(items)}]"
        case {"type": "object", "additionalProperties": values}:
            return f"dict[str, {annotation(values)}]"
    return SCALARS[schema["type"]]


def declare(name: str, schema: Schema, as_dict: bool) -> Iterator[str]:
    if as_dict:
        yield f"class {name}(TypedDict, total=False):"
    else:
        yield f"@dataclass(frozen=True, kw_only=True)\nclass {name}:"
    for key, value in schema["properties"].items():
        hint, required = annotation(value), key in schema.get("required", [])
        if as_dict:
            hint = f"Required[{hint}]" if required else hint
        elif (name, key) in CREDENTIALS:
            hint = hint.removesuffix(" | None") + " | None = field(default=None, repr=False)"
        elif not required:
            hint = hint.removesuffix(" | None") + " | None = None"
        yield f"    {key}: {hint}"
        if "description" in value:
            yield f'    """{value["description"]}"""'


def main() -> None:
    document = json.load(sys.stdin)
    schemas = document["components"]["schemas"]
    bodies = [operation.get("requestBody") for path in document["paths"].values() for operation in path.values()]
    sent = set(references(bodies, schemas))
    print(HEADER)
    for name, schema in sorted(schemas.items()):
        if "next_cursor" not in schema["properties"]:  # Callers see the items, never a page.
            print(*declare(name, schema, name in sent), sep="\n")


if __name__ == "__main__":
    main()
