# From the repository's root: docker build -f cluster/Dockerfile -t fairset:0.1.0 .
FROM mambaorg/micromamba:2-debian12

USER root
# Ray's launcher copies files with rsync, and KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates rsync wget \
    && rm -rf /var/lib/apt/lists/*
USER $MAMBA_USER

# detectron2 is not on PyPI, and must be built against the torch beside it. The machine that builds has no GPU.
RUN CONDA_OVERRIDE_CUDA=12.9 micromamba install -y -n base -c conda-forge \
        python=3.12 pip "detectron2=0.6=cuda*" "pytorch=*=cuda*" "torchvision=*=cuda*" \
    && micromamba clean --all --yes
ENV PATH=/opt/conda/bin:$PATH \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0

# This brings faiss-gpu. Ray's version must be the one that the manifests name.
COPY --chown=$MAMBA_USER pyproject.toml README.md LICENSE /opt/fairset/
COPY --chown=$MAMBA_USER src /opt/fairset/src
RUN pip install --no-cache-dir "ray==2.61.0" /opt/fairset

WORKDIR /opt/fairset
COPY --chown=$MAMBA_USER actors actors
COPY --chown=$MAMBA_USER jobs jobs
