# Scrapes one Heptad gateway. Every gateway gives the same values, so one target, or a load balancer, is enough.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - prometheus-rules.yml

scrape_configs:
  - job_name: heptad
    authorization:
      credentials_file: heptad-key  # an admin key of the default tenant, as in HEPTAD_HOME/api_key
    static_configs:
      - targets: ["127.0.0.1:8000"]
