"""Errors, named by who must act. Each takes one message, so all of them survive pickling."""


class HeptadError(Exception):
    """The root of every error that Heptad raises."""

    code = "internal_error"
    http_status = 500


class DefinitionError(HeptadError):
    """The developer must mend an agent, a tool or a setting."""

    code = "bad_definition"
    http_status = 422


class BadRequest(HeptadError):
    """The caller must mend the request."""

    code = "bad_request"
    http_status = 422


class TooLarge(BadRequest):
    code = "too_large"
    http_status = 413


class Unauthorized(HeptadError):
    code = "unauthorized"
    http_status = 401


class Forbidden(HeptadError):
    """The key is good, and its role or tenant does not allow this."""

    code = "forbidden"
    http_status = 403


class NotFound(HeptadError):
    code = "not_found"
    http_status = 404


class Conflict(HeptadError):
    """The request contradicts an earlier one: a reused id, a busy conversation, a review already decided."""

    code = "conflict"
    http_status = 409


class Overloaded(HeptadError):
    """Nothing was accepted. The caller should try again later."""

    code = "overloaded"
    http_status = 429


class QuotaSpent(Overloaded):
    """Nothing is accepted until the day ends or the quota is raised."""

    code = "quota_spent"


class Unavailable(HeptadError):
    """A server could not be reached. Sending the request again under the same id is safe."""

    code = "unavailable"
    http_status = 503


class StackError(HeptadError):
    """The operator must mend Ray, Redis or PostgreSQL."""

    code = "stack_error"
    http_status = 503


class RunFailed(HeptadError):
    """For chat clients, which know only answers and errors. They do not repeat a request on this status."""

    code = "run_failed"
    http_status = 424


class NoOutput(HeptadError):
    """The output of a run that has not succeeded was asked for."""

    code = "no_output"
    http_status = 409
