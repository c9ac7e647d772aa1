# The supported topology on one machine. Copy it, with the Dockerfile, into your project, and write the secrets once:
#
#   for name in REDIS_PASSWORD POSTGRES_PASSWORD RAY_AUTH_TOKEN HEPTAD_API_KEY; do
#     echo "$name=$(openssl rand -hex 32)"
#   done >> .env
#   docker compose up --build
#
# Put your model's key in .env too.
x-node: &node
  build: .
  init: true
  restart: unless-stopped
  shm_size: 2gb
  env_file: .env
  environment:
    HEPTAD_REDIS_URL: redis://:${REDIS_PASSWORD:?write it to .env}@redis:6379
    HEPTAD_POSTGRES_URL: postgresql://heptad:${POSTGRES_PASSWORD:?write it to .env}@postgres/heptad
    HEPTAD_BLOB_URL: /blobs
    HEPTAD_API_KEY: ${HEPTAD_API_KEY:?write it to .env}
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?write it to .env}
    RAY_ADDRESS: head:6379
  volumes: [blobs:/blobs]

services:
  redis:
    image: redis:8
    restart: unless-stopped
    command: >-
      redis-server --requirepass ${REDIS_PASSWORD} --appendonly yes --appendfsync always
      --maxmemory 2gb --maxmemory-policy noeviction
    volumes: [redis:/data]

  postgres:
    image: pgvector/pgvector:pg17
    restart: unless-stopped
    environment:
      POSTGRES_USER: heptad
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=heptad]
      interval: 2s
      retries: 30

  head:
    <<: *node
    command: ray start --head --block --port=6379 --dashboard-host=0.0.0.0 --object-store-memory=200000000
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      test: [CMD, ray, health-check]
      timeout: 20s
      start_period: 60s

  worker:
    <<: *node
    command: ray start --block --address=head:6379 --object-store-memory=200000000
    depends_on:
      head: {condition: service_healthy}

  serve:
    <<: *node
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 60s  # more than HEPTAD_DRAIN_S
    depends_on:
      head: {condition: service_healthy}
      postgres: {condition: service_healthy}
      redis: {condition: service_started}

volumes:
  blobs:
  postgres:
  redis:
