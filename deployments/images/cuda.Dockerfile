# From the repository's root: docker build -f deployments/images/cuda.Dockerfile -t woodlot-cuda .
# For a CUDA 13 driver, add: --build-arg EXTRA=cuda13
# For cuML as well: --build-arg EXTRA=rapids12, or rapids13
# The base is the other images', as a run refuses workers with another Python version. The extra
# brings NVRTC and the CUDA runtime as wheels, and the container runtime mounts the driver.
ARG BASE=python:3.11-slim
FROM ${BASE}
ARG EXTRA=cuda12
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64

RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md LICENSE /src/
COPY woodlot /src/woodlot
# No constraints here: dask-cuda pins Dask itself, and RAPIDS pins pandas, Numba and PyArrow.
RUN pip install --no-cache-dir "/src[${EXTRA},kubernetes,s3,vertex]" && rm -r /src

RUN useradd --create-home woodlot
USER woodlot
WORKDIR /home/woodlot
COPY --chown=woodlot deployments/*.yaml deployments/
