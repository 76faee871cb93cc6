"""Publishes a model on Vertex AI. Ids derive from the content, so retries are idempotent."""

from woodlot.serve.vertex.publisher import Publisher

__all__ = ["Publisher"]
