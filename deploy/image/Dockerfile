# One image for Ray's nodes, MLflow's server, the S3 server and the study command. Build it from the checkout's root:
#     docker build --file deploy/image/Dockerfile --tag risksweep .
FROM chrislusf/seaweedfs:4.18 AS seaweedfs

# torch's wheels bring CUDA's libraries, so a GPU needs no other base.
FROM python:3.11.14-slim-bookworm

# socat is for s3-server, tini reaps the processes that Ray orphans, and wget is for health checks.
# Debian drops a package's old versions from its archive, so a pin here would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends socat tini wget \
    && rm -rf /var/lib/apt/lists/*

COPY deploy/image/requirements.txt /opt/risksweep/requirements.txt
RUN pip install --no-cache-dir --no-deps --only-binary :all: --requirement /opt/risksweep/requirements.txt

COPY --from=seaweedfs /usr/bin/weed /usr/local/bin/
COPY deploy/bin/ /usr/local/bin/
COPY . /opt/risksweep/
RUN pip install --no-cache-dir --no-deps /opt/risksweep && pip check

# KubeRay calls 'ray start' itself, so what ray-node does to keep Ray quiet is repeated here. A new volume takes the
# owner of the folder that it covers.
RUN useradd --create-home --uid 1000 risksweep \
    && echo '{}' > /home/risksweep/ray_bootstrap_config.yaml \
    && install --directory --owner risksweep --group risksweep /data /home/risksweep/.cache
# GKE mounts NVIDIA's driver under /usr/local/nvidia. The image has no C compiler, so torch must compile no kernels.
ENV HOME=/home/risksweep \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=$PATH:/usr/local/nvidia/bin \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    RAY_worker_niceness=0 \
    TORCH_DISABLE_NATIVE_JIT=1

USER 1000:1000
WORKDIR /home/risksweep
ENTRYPOINT ["tini", "--"]
CMD ["study", "--help"]
