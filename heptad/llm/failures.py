"""Why a request to a model failed, whether trying again can help, and what to mend if not."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

from heptad.core.definition import ModelSpec
from heptad.core.values import Failure

CONTEXT_OVERFLOW = re.compile(
    r"context_length_exceeded|maximum context length|prompt is too long|exceed_context_size_error"
    r"|range of input length|exceeds the maximum number of tokens|exceeds the context window|exceed context limit",
    re.IGNORECASE,
)
MALFORMED_OUTPUT = re.compile(
    r"failed to parse input at pos|error parsing tool call|tool_use_failed|malformed_function_call", re.IGNORECASE
)
TOOLS_OFF = re.compile(r"enable-auto-tool-choice|--jinja|does not support tools")
UNKNOWN_MODEL = re.compile(
    r"model_not_found|model not exist|invalid model|model\b.{0,200}(not found|not exist)|not_found_error.{0,20}model:",
    re.IGNORECASE,
)
NO_CREDIT = re.compile(r"insufficient_quota|billing_error|credit balance is too low")
REFUSED_MIDWAY = re.compile(r"invalid_request_error|invalid_prompt|bio_policy|policy_violation|data_residency_mismatch")
BAD_KEY = re.compile(r"invalid_api_key|api key not valid|pass a valid api key", re.IGNORECASE)
TOOL_PARSER_CURE = (
    "Start vLLM with --enable-auto-tool-choice --tool-call-parser, or llama-server with --jinja, "
    "and use a model that supports tools."
)


class Failed(Exception):
    """Carries a failure out of the code that reads a reply."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


class ServerError(Exception):
    """The server reported an error, by its status or inside a successful reply."""

    def __init__(self, body: str, status: int | None = None, retry_after_s: float | None = None) -> None:
        super().__init__(body, status, retry_after_s)
        self.body, self.status, self.retry_after_s = body, status, retry_after_s


def bad_reply(what: str) -> Failed:
    cure = "Check that base_url serves the API that api= names; most end in /v1."
    return Failed(Failure("fault", "bad_reply", f"sent a reply that cannot be read ({what}). {cure}"))


def server_failure(error: ServerError, spec: ModelSpec) -> Failure:
    body, status = error.body, error.status
    said = f"The server said: {' '.join(body.split()) or 'nothing'}"

    def lasting(code: str, message: str) -> Failure:
        return Failure("fault", code, f"{message} {said}", status=status)

    def passing(code: str, message: str) -> Failure:
        return Failure("transient", code, f"{message} {said}", status=status, retry_after_s=error.retry_after_s)

    # DashScope also says insufficient_quota when it only means too many tokens this minute.
    if status == 402 or (NO_CREDIT.search(body) and not (status in (429, None) and "dashscope" in spec.base_url)):
        return lasting("insufficient_quota", "is out of credit. Check the account's billing and quota.")
    if status == 429 or (status is None and "rate_limit" in body):
        return passing("rate_limited", "is limiting requests. Lower requests_per_minute or max_concurrency.")
    if status in (401, 403) or BAD_KEY.search(body):
        return lasting("unauthorized", "refused access. Check api_key= or the provider's key variable.")
    if status == 413 or CONTEXT_OVERFLOW.search(body):
        return lasting("context_overflow", "was sent more than its context holds. Send less, or enlarge the context.")
    if MALFORMED_OUTPUT.search(body):
        return lasting(
            "malformed_output", "wrote a tool call that its server could not read. It may have been cut off."
        )
    if TOOLS_OFF.search(body):
        return lasting("tools_unsupported", f"does not take tools. {TOOL_PARSER_CURE}")
    if "Failed to parse tool call arguments" in body:  # llama.cpp answers this with 500
        return lasting("bad_request", "refused an earlier tool call, whose arguments are not JSON.")
    if status is None and REFUSED_MIDWAY.search(body):
        return lasting("bad_request", "refused the request after it had begun to reply.")
    if status is None:
        return passing("server_error", "failed while replying.")
    if status in (408, 409) or status >= 500:
        return passing("server_error", f"failed with HTTP {status}.")
    if UNKNOWN_MODEL.search(body):
        return lasting("unknown_model", "is not known there. Use a name that the server lists under /models.")
    if status in (404, 405) or status < 400:
        return lasting("bad_url", f"has no {spec.provider} API there (HTTP {status}). Mend base_url; most end in /v1.")
    return lasting("bad_request", f"refused the request with HTTP {status}. Check the Model's params and the tools.")


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    for header, to_seconds in (
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ):
        try:
            seconds: float = to_seconds(headers[header])
        except (KeyError, ValueError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None
