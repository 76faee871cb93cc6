"""The prediction server, and putting a model on Vertex AI."""
