# The `serving_image` of an upload stage. From the repository's root:
#   docker build -f deployments/images/serve.Dockerfile -t REGION-docker.pkg.dev/PROJECT/REPO/woodlot .
# To serve a forecaster, add: --build-arg EXTRAS=serve,forecast
ARG BASE=python:3.11-slim
FROM ${BASE}
ARG EXTRAS=serve

RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY woodlot /src/woodlot
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[${EXTRAS}]" && rm -r /src

RUN useradd --create-home woodlot
USER woodlot
RUN case "$EXTRAS" in *forecast*) woodlot setup ;; esac
# Vertex AI gives the model's folder, the port and the routes in AIP_* variables.
# The upload stage sets WOODLOT_AUTH_PROXY=1. Anywhere else, set WOODLOT_SERVE_TOKEN.
ENTRYPOINT ["woodlot", "serve", "--host", "0.0.0.0"]
