"""A page that shows the server's OpenAPI description. Swagger UI would need another host."""

import json
import shlex
from typing import Any

import jinja2
from pydantic_core import to_json

from woodlot.serve.access import TOKEN_VARIABLE
from woodlot.serve.loaded_model import LoadedModel

_MAX_ARGUMENT_LENGTH = 10_000
_PAGE_TEMPLATE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><link rel="icon" href="data:,">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ spec.info.title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 860px; margin: 32px auto; color: #1f2a24 }
td, th { text-align: left; padding: 3px 24px 3px 0; border-bottom: 1px solid #eceeed }
body { padding: 0 12px; overflow-wrap: break-word }
table { border-collapse: collapse }
pre { background: #f4f6f5; padding: 12px; white-space: pre-wrap; overflow-wrap: anywhere }
pre { max-height: 480px; overflow: auto }
h1, .name { overflow-wrap: anywhere }
@media (max-width: 600px) {
  body { margin: 12px auto }
  td, th { padding-right: 10px; vertical-align: top }
  .name { min-width: 7em }
}
</style>
<h1>{{ spec.info.title }}</h1>
<p>{{ spec.info.description }}. <a href="openapi.json">The OpenAPI description</a></p>
<table>{% for path, operations in spec.paths.items() %}{% for method, one in operations.items() %}
<tr><td><b>{{ method|upper }}</b></td>
<td class="name"><code>{{ path }}</code></td><td>{{ one.summary }}</td></tr>
{% endfor %}{% endfor %}</table>
<h2>A request</h2>
<p>Its values and any dates are made up, and are not on the scale of the training data. So the
answer shows only the format.</p>
<pre id="request">{{ example }}</pre>
<h2>With curl</h2><pre id="curl">{{ curl }}</pre>
<h2>Its answer</h2><pre id="answer">{{ answer }}</pre>
<h2>The fields of an instance</h2>
<table><tr><th>field</th><th>type</th><th></th></tr>{% for name, one in fields.items() %}
<tr><td class="name">{{ name }}</td><td>{{ one.type|join(" or ") }}</td>
<td class="name">{{ one.description }}</td></tr>
{% endfor %}</table>
<h2>Statuses</h2>
<table>{% for status, one in responses.items() %}
<tr><td>{{ status }}</td><td>{{ one.description }}</td></tr>{% endfor %}</table>
"""


def format_example_request(loaded: LoadedModel) -> str:
    """Return an example request body for `loaded`, as JSON."""
    rows = [json.dumps(row, ensure_ascii=False) for row in loaded.requests.example]
    instances = rows[0] if len(rows) == 1 else "\n" + ",\n".join(rows) + "\n"
    return f'{{"instances": [{instances}]}}'


def format_curl_command(address: str, body: str, needs_token: bool) -> str:
    """Return a curl command that posts `body` to `address`, with a token if `needs_token`."""
    command = shlex.join(["curl", address, "-H", "Content-Type: application/json"])
    command += f' -H "Authorization: Bearer ${TOKEN_VARIABLE}"' * needs_token
    if len(body) <= _MAX_ARGUMENT_LENGTH and "\n" not in body:
        return f"{command} -d {shlex.quote(body)}"
    return f"{command} --data-binary @- <<'END'\n{body}\nEND"


def render_page(spec: dict[str, Any], route: str, command: str, body: str, response: Any) -> str:
    """Return the HTML for `spec`, with an example `command`, `body` and `response` of `route`."""
    operation = spec["paths"][route]["post"]
    schema = operation["requestBody"]["content"]["application/json"]["schema"]
    return jinja2.Template(_PAGE_TEMPLATE, autoescape=True).render(
        spec=spec,
        example=body,
        curl=command,
        answer=to_json(response, indent=2, inf_nan_mode="null").decode(),
        fields=schema["properties"]["instances"]["items"]["properties"],
        responses=operation["responses"],
    )
