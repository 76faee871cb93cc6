"""The server's OpenAPI description."""

from typing import Any

from pydantic import BaseModel

from woodlot import __version__
from woodlot.serve.loaded_model import LoadedModel
from woodlot.serve.messages import Answer, Refusal


def build_document(loaded: LoadedModel, health: str, predict: str) -> dict[str, Any]:
    """Return the OpenAPI document of `loaded`, for the routes `health` and `predict`."""
    ready = {"200": {"description": "OK"}}
    responses = {
        "200": _describe_json_response(
            Answer, "predictions, as woodlot predict names them, and the model's version"
        ),
        "400": _describe_json_response(Refusal, "error, which names the faulty field"),
        "413": _describe_json_response(
            Refusal, "error: the body is too large, or its rows take too long"
        ),
    }
    content = {
        "schema": loaded.requests.build_schema(),
        "example": {"instances": loaded.requests.example},
    }
    body = {"required": True, "content": {"application/json": content}}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": f"woodlot: {loaded.model.target}",
            "description": f"{loaded.version}: {loaded.model.describe()['summary']}",
            "version": __version__,
        },
        "paths": {
            health: {"get": {"summary": "Whether the model is ready", "responses": ready}},
            predict: {"post": {"summary": "Predict", "requestBody": body, "responses": responses}},
            "/metrics": {"get": {"summary": "Counts, for Prometheus", "responses": ready}},
        },
    }


def _describe_json_response(model: type[BaseModel], description: str) -> dict[str, Any]:
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"description": description, "content": content}
