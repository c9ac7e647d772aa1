# The supported topology's Ray cluster on machines that you have, for `ray up ray-cluster.yaml`. They need Docker and
# SSH, on a private network. Replace the addresses, the user, and my-agent:1 with the image of configs/Dockerfile.
#
# On each machine, /etc/heptad.env sets HEPTAD_REDIS_URL, HEPTAD_POSTGRES_URL, HEPTAD_BLOB_URL (s3://...),
# HEPTAD_API_KEY, RAY_AUTH_TOKEN and your model's key. Then serve from any other machine on that network:
#
#   docker run --detach --init --restart=always --network=host --shm-size=2g --stop-timeout=60 \
#     --env-file=/etc/heptad.env --env=RAY_ADDRESS=10.0.0.10:6379 my-agent:1
cluster_name: heptad

provider:
  type: local
  head_ip: 10.0.0.10
  worker_ips: [10.0.0.11, 10.0.0.12]

auth:
  ssh_user: ubuntu

docker:
  image: my-agent:1
  container_name: heptad
  run_options: [--env-file=/etc/heptad.env, --ulimit=nofile=65536:65536]

# The dashboard stays on the head's loopback. `ray dashboard ray-cluster.yaml` brings it to port 8265 here.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
