# Targets: trainer, trainer-gpu, airflow, services. Build from the repository's root: `make images`.
ARG BASE=python:3.14-slim-bookworm

FROM ${BASE} AS base
RUN python3 -m venv --without-pip /opt/venv \
    && useradd --uid 50000 --user-group --create-home trainshed
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1

FROM ${BASE} AS uv
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.14.1

FROM base AS builder
COPY --from=uv /opt/uv/bin/uv /usr/local/bin/uv
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_SYSTEM_CERTS=1
WORKDIR /build

# The lists change only when a dependency does, so other edits keep the large layers cached.
FROM builder AS requirements
COPY pyproject.toml constraints.txt ./
RUN for extra in train cuda airflow; do \
        uv pip compile -q pyproject.toml --extra $extra -c constraints.txt \
            --no-header --no-annotate -o $extra.txt || exit 1; \
    done

FROM builder AS trainer-dependencies
COPY --from=requirements /build/train.txt ./
RUN uv pip install -q --no-deps -r train.txt

FROM trainer-dependencies AS trainer-gpu-dependencies
COPY --from=requirements /build/cuda.txt ./
RUN uv pip install -q --no-deps -r cuda.txt

FROM builder AS airflow-dependencies
COPY --from=requirements /build/airflow.txt ./
RUN uv pip install -q -r airflow.txt

# `python -c "$CONDA_INSTALL" PREFIX PACKAGE...` installs from conda-forge, whatever the base is.
# It ends abruptly, since rattler's threads can crash an orderly shutdown.
FROM builder AS conda
RUN uv pip install -q py-rattler==0.30.2
ENV CONDA_INSTALL="import asyncio, os, rattler, sys; \
found = asyncio.run(rattler.solve(['conda-forge'], sys.argv[2:], \
virtual_packages=rattler.VirtualPackage.detect())); \
asyncio.run(rattler.install(found, sys.argv[1], show_progress=False)); os._exit(0)"

FROM conda AS git
RUN python -c "$CONDA_INSTALL" /opt/git git openssh

FROM builder AS code
COPY pyproject.toml README.md ./
COPY dags dags
COPY src src
COPY plugins plugins
COPY training_images/trainshed_jobs training_images/trainshed_jobs
RUN uv pip install -q --no-deps . \
    && mkdir -p /code/bin && mv /opt/venv/lib /code/ && mv /opt/venv/bin/trainshed /code/bin/

FROM trainer-dependencies AS trainer
COPY --from=code /code /opt/venv
USER 50000
WORKDIR /home/trainshed
ENTRYPOINT ["python", "-m", "trainshed_jobs"]

FROM trainer-gpu-dependencies AS trainer-gpu
# TensorFlow finds its other libraries itself. Some clusters mount the driver at the second path.
RUN ln -s /opt/venv/lib/python3*/site-packages/nvidia/cuda_nvrtc/lib /opt/nvrtc
ENV LD_LIBRARY_PATH=/opt/nvrtc:/usr/local/nvidia/lib64
COPY --from=code /code /opt/venv
USER 50000
WORKDIR /home/trainshed
ENTRYPOINT ["python", "-m", "trainshed_jobs"]

FROM airflow-dependencies AS airflow
COPY --from=git /opt/git /opt/git
COPY --from=code /code /opt/venv
COPY dags /opt/trainshed/dags
ENV AIRFLOW_HOME=/home/trainshed/airflow AIRFLOW__CORE__DAGS_FOLDER=/opt/trainshed/dags \
    PATH=$PATH:/opt/git/bin
USER 50000
WORKDIR /home/trainshed
ENTRYPOINT ["airflow"]

# Postgres and MinIO for the Helm chart, from conda-forge: MinIO no longer publishes an image.
FROM conda AS services-programs
RUN python -c "$CONDA_INSTALL" /opt/services postgresql=17 minio-server

FROM base AS services
COPY --from=services-programs /opt/services /opt/services
ENV PATH=/opt/services/bin:/usr/bin:/bin
USER 50000
