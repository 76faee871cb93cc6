# From the repository's root: docker build -f deployments/images/cpu.Dockerfile -t woodlot .
ARG BASE=python:3.11-slim
FROM ${BASE}

# Treelite needs the OpenMP runtime.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY woodlot /src/woodlot
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[kubernetes,onnx,s3,vertex]" && rm -r /src

RUN useradd --create-home woodlot
USER woodlot
WORKDIR /home/woodlot
COPY --chown=woodlot deployments/*.yaml deployments/
# Compiles the kernels and migrates a Prefect database now, so that no run has to.
RUN woodlot run deployments/iris.yaml && rm -r .woodlot
