"""How a tool says that it failed, and what Heptad makes of any other exception."""

import errno
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from heptad.core.definition import Contract
from heptad.core.preview import masked
from heptad.core.values import Failure, as_text
from heptad.errors import DefinitionError, HeptadError

# Classes are known by name, so that no HTTP library has to be imported. These cover the standard library,
# httpx, aiohttp, requests, urllib3, redis, asyncpg, PyMongo and the LLM SDKs.
_NETWORK_ERRORS = frozenset(
    {
        *("ConnectionError", "gaierror", "URLError", "IncompleteRead", "IncompleteReadError", "SSLEOFError"),
        *("NetworkError", "RemoteProtocolError", "ProxyError", "ClientConnectionError", "ClientPayloadError"),
        *("ChunkedEncodingError", "MaxRetryError", "NewConnectionError", "APIConnectionError"),
        *("PostgresConnectionError", "CannotConnectNowError", "TooManyConnectionsError", "ConnectionFailure"),
    }
)
# DB-API drivers and SQLAlchemy use these for mistakes in SQL too, so only the message tells.
_DATABASE_ERRORS = frozenset({"OperationalError", "InterfaceError"})
_LOST_DATABASE = re.compile(
    r"\bconnect(?:ion)?\b|many connections|gone away|SSL SYSCALL|database is locked", re.IGNORECASE
)
_TIMEOUTS = frozenset({"TimeoutError", "TimeoutException", "Timeout", "TimeoutExpired", "APITimeoutError"})
_NETWORK_ERRNOS = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH)


class ToolError(HeptadError):
    """A business error: the model is told, and nothing is retried. Say `unapplied=False` if anything was changed."""

    def __init__(self, message: str, code: str = "tool_error", *, unapplied: bool = True) -> None:
        super().__init__(message)
        self.code = code
        self.unapplied = unapplied


class TransientError(HeptadError):
    """A fault that may pass. A write is tried again only if `unapplied` says that nothing was changed."""

    code = "transient"

    def __init__(self, message: str, retry_after_s: float | None = None, unapplied: bool = False) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s
        self.unapplied = unapplied


class Failed(Exception):
    """Carries a failure that Heptad's own code has already classified."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return self.failure.message


@dataclass(frozen=True)
class ErrorRule:
    """Recognises a business error inside a reply that looks successful.

    With a `pattern`, a reply is an error if its `field`, or else its whole text, matches. Without one, it is an
    error if `field` is set to anything but the `ok` values. `field` and `message` are dotted paths.
    """

    field: str | None = None
    ok: tuple[Any, ...] = (0, "0", "", "ok", "OK", "success")
    pattern: str | None = None
    message: str | None = None
    unapplied: bool = True

    def __post_init__(self) -> None:
        if self.field is None and self.pattern is None:
            raise DefinitionError('an ErrorRule needs a field or a pattern, as in ErrorRule(field="code", ok=(0,))')
        if not isinstance(self.ok, tuple | list):
            raise DefinitionError(f"an ErrorRule's ok is a tuple of values, as in ok=({self.ok!r},)")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise DefinitionError(f"an ErrorRule's pattern is not a regular expression: {error}") from None

    def failure_in(self, reply: Any, contract: Contract) -> Failure | None:
        found = _at(reply, self.field) if self.field else reply
        if found is None or (not re.search(self.pattern, as_text(found)) if self.pattern else found in self.ok):
            return None
        is_code = self.field and type(found) in (str, int) and re.fullmatch(r"[\w.:-]{1,64}", str(found))
        code = as_text(found) if is_code else "tool_error"
        shown = masked(reply, contract.sensitive)
        message = (self.message and _at(shown, self.message)) or contract.errors.get(code) or shown
        return Failure("business", code, as_text(message), unapplied=self.unapplied, ended=True)


def refusal(code: str, message: str) -> Failure:
    return Failure("refused", code, message, unapplied=True, ended=True)


def bad_result(problem: str) -> Failure:
    """The tool returned, so its effect stands, whatever is wrong with what it gave."""
    return Failure("fault", "bad_result", f"the tool ran to its end, but its result {problem}", ended=True)


def never_sent(message: str) -> Failure:
    return Failure("transient", "unreachable", message, unapplied=True, ended=True)


def classify(error: BaseException) -> Failure:
    """What an exception that left a tool means. Only the tool's own word proves that nothing was applied."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, Failed):
        return error.failure
    timed_out = any(_is_timeout(cause) for cause in _causes(error))
    if isinstance(error, ToolError):
        ended = error.unapplied or not timed_out
        return Failure("business", str(error.code), str(error), unapplied=error.unapplied, ended=ended)
    if isinstance(error, TransientError):
        code, wait_s = "timeout" if timed_out else error.code, _seconds(error.retry_after_s)
        return Failure("transient", code, str(error), error.unapplied, ended=not timed_out, retry_after_s=wait_s)

    message = describe(error)
    for source in (getattr(error, "response", None), error):
        status = getattr(source, "status_code", None) or getattr(source, "status", None)
        if isinstance(status, int) and 400 <= status < 600:
            return http_failure(int(status), message, getattr(source, "headers", None), only_request=False)
    if timed_out:
        return Failure("transient", "timeout", message)
    if _names(error) & _NETWORK_ERRORS or (isinstance(error, OSError) and error.errno in _NETWORK_ERRNOS):
        return Failure("transient", "network", message, ended=True)
    if _names(error) & _DATABASE_ERRORS and _LOST_DATABASE.search(message.partition("\n[SQL:")[0]):
        return Failure("transient", "database", message, ended=True)
    return Failure("fault", "exception", message, ended=True)


def http_failure(status: int, message: str, headers: Any, *, only_request: bool) -> Failure:
    """What an HTTP status means. A refusal shows that nothing was applied only if no other request was made."""
    if status in (408, 504):
        return Failure("transient", "timeout", message, status=status)
    unapplied = only_request and 400 <= status < 500
    if status == 429 or status >= 500:
        wait_s = _seconds(headers.get("Retry-After")) if hasattr(headers, "get") else None
        return Failure("transient", f"http_{status}", message, unapplied, True, status, wait_s)
    return Failure("business" if status >= 400 else "fault", f"http_{status}", message, unapplied, True, status)


def describe(error: BaseException) -> str:
    if isinstance(error, Failed):
        return str(error)
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # its __str__ is broken too
        return type(error).__name__


def _seconds(retry_after: Any) -> float | None:
    """A wait given in seconds or as an HTTP date."""
    if retry_after is None:
        return None
    try:
        wait_s = float(retry_after)
    except (TypeError, ValueError):
        from email.utils import mktime_tz, parsedate_tz

        date = parsedate_tz(str(retry_after))
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    return wait_s if 0 <= wait_s < float("inf") else None


def _causes(error: BaseException, depth: int = 8) -> Iterator[BaseException]:
    yield error
    inner = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    for cause in (inner, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())):
        if cause is not None and depth:
            yield from _causes(cause, depth - 1)


def _is_timeout(error: BaseException) -> bool:
    names = _names(error)
    return bool(names & _TIMEOUTS) and "NewConnectionError" not in names  # urllib3 files refusals under timeouts


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _at(value: Any, path: str) -> Any:
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value
