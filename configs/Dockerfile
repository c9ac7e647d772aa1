# One image for the Ray head, its workers and `heptad serve`. Build it in a project such as `heptad init` writes:
#
#   uv lock && docker build -t my-agent -f Dockerfile .
#
# The lock must name Heptad by a URL, or by a wheel inside the project. Copy Dockerfile.dockerignore with this file.
FROM python:3.12-slim

# For sandboxed tools, git dependencies, LightGBM, `ray up` (ssh and rsync) and KubeRay's probes.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap git libgomp1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv \
    && useradd --create-home --uid 1000 heptad \
    && install -d -o heptad /blobs

WORKDIR /app
COPY . .
# Into the system's Python, since KubeRay starts Ray from a login shell, which resets PATH.
RUN UV_PROJECT_ENVIRONMENT=/usr/local uv sync --locked --no-dev --inexact --no-editable --compile-bytecode --no-cache

USER 1000
# Without this file, Ray's head asks cloud metadata addresses where it is running.
RUN echo '{}' > /home/heptad/ray_bootstrap_config.yaml
ENV HEPTAD_HOME=/home/heptad/.heptad \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:0

# A gateway is a Ray actor, so this container joins the cluster first. The label keeps all other actors off it.
EXPOSE 8000
CMD ["sh", "-c", "ray start --address=\"$RAY_ADDRESS\" --num-cpus=0 --labels=heptad-role=gateway && exec heptad serve app.py --host 0.0.0.0"]
