"""The environment variables that keep Ray on loopback, behind its token and silent."""

from heptad.stack.layout import Layout

JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # how Ray tells a job's command its runtime_env


def ray_variables(layout: Layout, *, local: bool) -> dict[str, str]:
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:0",  # Ray posts once even when reports are off
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    if local:
        variables |= {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, the loopback switch on Linux too
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(layout.ray_token),
            "RAY_AUTH_TOKEN": "",  # a token for some other cluster would win over the file
        }
    return variables
