"""What can be checked of configs/ with no Docker engine and no Kubernetes."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from heptad.settings import Settings

CONFIGS = Path(__file__).parents[2] / "configs"
TEXTS = {
    name: (CONFIGS / name).read_text() for name in ("Dockerfile", "compose.yaml", "kuberay.yaml", "ray-cluster.yaml")
}
CHECK_WITH_RAY = """
import json, sys
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start

cluster, commands = json.load(sys.stdin)
validate_config(prepare_config(cluster))
for words in commands:
    start.make_context("start", words)
"""


def test_every_variable_is_a_setting():
    named = {name.lower() for text in TEXTS.values() for name in re.findall(r"HEPTAD_([A-Z_]+)", text)}
    assert {"redis_url", "postgres_url", "blob_url"} <= named <= Settings.model_fields.keys()


def test_ray_accepts_the_cluster_file_and_each_start_command():
    commands = [
        shlex.split(found.replace('\\"', '"'))
        for found in re.findall(r"ray start (--[^&\n]*)", "".join(TEXTS.values()))
    ]
    assert len(commands) == 5
    given = json.dumps([yaml.safe_load(TEXTS["ray-cluster.yaml"]), commands])
    ran = subprocess.run([sys.executable, "-c", CHECK_WITH_RAY], input=given, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_compose_opens_ports_on_loopback_alone():
    services = yaml.safe_load(TEXTS["compose.yaml"])["services"].values()
    assert {port.split(":")[0] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}
