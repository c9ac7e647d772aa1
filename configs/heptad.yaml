# Where Heptad's servers are, and how its runtime behaves. Copy this to the folder that you run Heptad from.
# Every setting is optional, and a variable such as HEPTAD_HOME wins over this file. Keep passwords and keys in variables.
# The values that are set here are the defaults. A running stack keeps the settings that it began with.

# The local stack's data, logs and first API key.
home: .heptad

# Your own servers, each in place of the local one. Several Redis URLs, with commas between them, are partitions.
# redis_url: redis://redis.internal:6379
# postgres_url: postgresql://heptad@db.internal/heptad
# postgres_replica_url: postgresql://heptad@replica.internal/heptad
# ray_address: ray-head.internal:6379
# Where a browser finds that cluster's dashboard, for the console's links.
# ray_dashboard_url: http://ray-head.internal:8265

# Where values over 256 KB go: a folder that every node can reach, or S3. By default, `blobs` in the home.
# blob_url: s3://my-bucket/heptad

# Serve even on a Redis that may lose or evict writes, which can lose accepted runs and repeat side effects.
allow_lossy_redis: false

# Use a remote Heptad over HTTP, and start nothing here.
# url: https://heptad.internal

# With `url`, the key to use. Otherwise the first admin key, which is generated if this is not set.
# api_key: hk_...

# The app's name. By default it comes from the file's path, so set it if the file moves from one release to the next.
# app: shop

# Where OpenTelemetry spans go, over OTLP/HTTP.
# otlp_url: http://127.0.0.1:4318
# otlp_headers: x-team=support

lease_s: 3  # after this, a dead instance's runs go to another
idle_s: 300  # after this, an actor that was started on demand and has no work stops
drain_s: 30  # how long a stopping server or actor may take to finish its work
max_queued_runs: 100000  # past this, new runs are refused with 429
service_replicas: 1  # of the memory, router and terminator actors
debug: false  # print each step's state diff and largest allocations; much slower
