# Build from the top of the checkout: docker build -f docker/Dockerfile -t slurm-gpu-sandbox .
ARG BASE=debian:13-slim
FROM ${BASE}

# A container's host name is not loopback, so the sandbox needs libnss-wrapper.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        munge slurmctld slurmd slurm-client slurmdbd mariadb-server-core mariadb-client-core libnss-wrapper \
        python3-venv ca-certificates \
    && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN python3 -m venv /opt/slurm-gpu \
    && /opt/slurm-gpu/bin/pip install --no-cache-dir --constraint /src/requirements.lock /src \
    && install /src/docker/run-sandbox /usr/local/bin/ \
    && useradd --create-home slurm-gpu

ENV PATH=/opt/slurm-gpu/bin:/usr/local/bin:/usr/bin:/bin \
    SLURM_GPU_SANDBOX=/home/slurm-gpu/sandbox \
    SLURM_CONF=/home/slurm-gpu/sandbox/slurm.conf
USER slurm-gpu
WORKDIR /home/slurm-gpu
CMD ["run-sandbox"]
