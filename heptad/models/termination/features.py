"""What the termination model sees of a run. Training and serving both feed a `Watch` one message at a time."""

import re
from functools import lru_cache
from operator import attrgetter

from heptad.core.reading import calls_of, text_of
from heptad.core.transcript import parse_arguments
from heptad.core.values import Message

# Each feature, and the way in which it may move the risk: 1 up, -1 down, 0 either.
FEATURES = {
    "turns": 1,
    "calls": 1,
    "user_turns": 0,
    "turns_since_user": 1,
    "turns_since_call": 0,
    "instruction_size": 0,
    "context_size": 0,
    "budget_spent": 1,
    "request_size": 0,
    "user_size": 0,
    "reply_size": 0,
    "talk_per_turn": 0,
    "calls_in_reply": 0,
    "argument_size": 0,
    "tools_used": 0,
    "uses_of_tool": 0,
    "same_tool_streak": 0,
    "same_call": 1,
    "same_call_streak": 1,
    "repeated_calls": 1,
    "repeated_share": 1,
    "repeated_replies": 1,
    "repeated_requests": 1,
    "changes": 0,
    "changes_in_reply": 0,
    "repeated_changes": 1,
    "most_changes_by_one_tool": 0,
    "failures": 1,
    "failure_streak": 1,
    "failure_rate": 1,
    "recent_failure_rate": 1,
    "same_failure": 1,
    "failures_of_tool": 1,
    "tools_left_failing": 1,
    "failed_changes": 1,
    "transient_failures": 0,
    "violations": 1,
    "empty_results": 1,
    "empty_streak": 1,
    "results_without_news": 1,
    "stale_results": 1,
    "result_size": 0,
    "largest_result": 0,
    "quoted_values": 0,
    "unfounded_values": 0,
    "unfounded_changes": 0,
    "placeholders": 1,
    "apologies": 0,
    "complaints": 0,
    "quoted_structures": 1,
    "quoted_share": 0,
    "crashes": 1,
    "abandoned_failures": 1,
    "idle_requests": 0,
    "blind_changes": 1,
    "widest_reply": 0,
    "spoken_share": 0,
    "longest_reply": 0,
    "most_same_call": 1,
    "most_uses_of_a_tool": 0,
    "stale_size": 1,
    "calls_since_user": 1,
    "retried_failures": 1,
    "blank_values": 0,
}
_ROW = attrgetter(*FEATURES)

_GLANCE = 200  # characters of a text in which its tone or its error shows
_RECALL = 30_000  # characters in which a call's values are looked for
_OPENS_FAILED = re.compile(r"\W*(?:error|exception|traceback|invalid|failed)")
_FAILED = re.compile(r'"error": ?["{]|error:|not (?:found|valid|provided|a valid)|must be|错误|失败')
_CRASHED = re.compile(r"exception|execution|traceback|\werror|argument|not a valid tool")
_TRANSIENT = re.compile(r"\b(?:429|50[234])\b|timeout|timed out|unavailable|rate.limit|超时")
_VIOLATION = re.compile(r'"code":"(?:constraint|precondition|forbidden|bad_arg|malformed|unknown_tool|rejected)')
_EMPTY = re.compile(r"(?:\[\]|\{\}|no \w+ found\.?|)$")
_READS = re.compile(r"get|search|find|list|read|check|look|view|show|display|query|fetch|think|calc|count|^(?:ls|cat)$")
_QUOTED = re.compile(r"-?\d{1,5}(?:\.\d+)?$|(?:true|false|null|none)$|[\[{]")
_PLACEHOLDER = re.compile(r"<\w[\w ]*>|\{\w+\}|your[_ ]|_id$|example|unknown|placeholder")
_APOLOGY = ("sorry", "apolog", "unfortunately", "unable", "cannot", "can't", "it seems", "mistake", "抱歉", "无法")
_COMPLAINT = ("still", "frustrat", "not work", "wrong", "disappoint", "还是", "不对")


@lru_cache(maxsize=10_000)
def _changes(tool: str) -> bool:
    """By its name, since a recording does not give a tool's effect."""
    return not _READS.search(tool.lower())


def _says(words: tuple[str, ...], text: str) -> bool:
    return any(map(text[:_GLANCE].lower().__contains__, words))


class Watch:
    """The features of one run, brought up to date at a cost that does not grow with its length."""

    __slots__ = (
        *FEATURES,
        *("_counts", "_failed_calls", "_failing", "_known", "_last_call", "_last_tool", "_open", "_spoken"),
        "_values_seen",
    )

    def __init__(self) -> None:
        self.turns = self.calls = self.user_turns = self.turns_since_user = self.turns_since_call = 0
        self.instruction_size = self.context_size = self.budget_spent = self.request_size = self.user_size = 0
        self.reply_size = self.calls_in_reply = self.argument_size = self.tools_used = self.uses_of_tool = 0
        self.same_tool_streak = self.same_call = self.same_call_streak = self.repeated_calls = 0
        self.repeated_replies = self.repeated_requests = self.apologies = self.complaints = 0
        self.changes = self.changes_in_reply = self.repeated_changes = self.most_changes_by_one_tool = 0
        self.failures = self.failure_streak = self.same_failure = self.failures_of_tool = self.failed_changes = 0
        self.tools_left_failing = self.transient_failures = self.violations = 0
        self.empty_results = self.empty_streak = self.results_without_news = self.stale_results = 0
        self.result_size = self.largest_result = 0
        self.quoted_values = self.unfounded_values = self.unfounded_changes = self.placeholders = 0
        self.talk_per_turn = self.repeated_share = self.failure_rate = self.recent_failure_rate = 0.0
        self.quoted_structures = self.crashes = self.abandoned_failures = self.idle_requests = self.blind_changes = 0
        self.widest_reply = self.longest_reply = self.most_same_call = self.most_uses_of_a_tool = self.stale_size = 0
        self.calls_since_user = self.retried_failures = self.blank_values = self._values_seen = self._spoken = 0
        self.quoted_share = self.spoken_share = 0.0
        self._failed_calls: set[int] = set()
        self._counts: dict[int, int] = {}
        self._failing: dict[str, int] = {}
        self._open: dict[str, tuple[str, int]] = {}  # the last reply's calls, by id
        self._last_tool, self._last_call, self._known = "", 0, ""

    def read(self, message: Message) -> None:
        text, role = text_of(message), message["role"]
        if role == "assistant":
            self._reply(message, text)
        elif role == "tool":
            self._result(message, text)
        elif role == "user":
            self._request(text)
        else:
            self.instruction_size += len(text)
        if role != "assistant":
            self._known = self._known[-_RECALL:] + text[:_RECALL]
        self.context_size += len(text) + 40

    def row(self) -> tuple[float, ...]:
        row: tuple[float, ...] = _ROW(self)
        return row

    def signs(self) -> str:
        """What a person would want to know of a run that looks futile."""
        counts = {
            "failed": self.failures,
            "repeated an earlier call": self.repeated_calls,
            "found nothing": self.empty_results,
            "broke a rule": self.violations,
        }
        found = ", ".join(f"{count} {sign}" for sign, count in counts.items() if count)
        return f"Of its {self.calls} calls, {found}." if found else f"It has made {self.calls} calls."

    def _before(self, *thing: object) -> int:
        """Counts one more of a thing, and says how many came before."""
        key = hash(thing)
        count = self._counts.get(key, 0)
        self._counts[key] = count + 1
        return count

    def _request(self, text: str) -> None:
        self.abandoned_failures += self.failure_streak > 0 and self.calls_since_user > 0
        self.idle_requests += self.user_turns > 0 and not self.calls_since_user
        self.calls_since_user = 0
        self.user_turns += 1
        self.turns_since_user = 0
        self.request_size, self.user_size = self.request_size or len(text), len(text)
        self.repeated_requests += self._before("request", text) > 0
        self.complaints += _says(_COMPLAINT, text)

    def _reply(self, message: Message, text: str) -> None:
        calls = calls_of(message)
        self.turns += 1
        self.turns_since_user += 1
        self.turns_since_call = 0 if calls else self.turns_since_call + 1
        self.budget_spent += self.context_size
        self.reply_size, self.calls_in_reply = len(text), len(calls)
        self.talk_per_turn += (len(text) - self.talk_per_turn) / self.turns
        if text:
            self.repeated_replies += self._before("reply", text[:_GLANCE]) > 0
            self.apologies += _says(_APOLOGY, text)
        self.argument_size = self.changes_in_reply = self.same_call = self.failures_of_tool = 0
        self._open = {}
        self.widest_reply, self.longest_reply = max(self.widest_reply, len(calls)), max(self.longest_reply, len(text))
        self._spoken += bool(text and calls)
        self.spoken_share = self._spoken / self.turns
        for ref, tool, arguments in calls:
            self._call(ref, tool, arguments)

    def _call(self, ref: str, tool: str, arguments: str) -> None:
        call, changes = hash((tool, arguments)), _changes(tool)
        self._open[ref] = tool, call
        same, self.uses_of_tool = self._before(call), self._before(tool)
        self.calls += 1
        self.tools_used += not self.uses_of_tool
        self.argument_size += len(arguments)
        self.context_size += len(arguments) + 100
        self.same_tool_streak = self.same_tool_streak + 1 if tool == self._last_tool else 0
        self.same_call_streak = self.same_call_streak + 1 if call == self._last_call else 0
        self._last_tool, self._last_call = tool, call
        self.same_call = max(self.same_call, same)
        self.repeated_calls += same > 0
        self.repeated_share = self.repeated_calls / self.calls
        self.failures_of_tool = max(self.failures_of_tool, self._failing.get(tool, 0))
        self.calls_since_user += 1
        self.retried_failures += call in self._failed_calls
        self.most_same_call = max(self.most_same_call, same)
        self.most_uses_of_a_tool = max(self.most_uses_of_a_tool, self.uses_of_tool)
        if changes:
            self.blind_changes += self.empty_streak > 0 or self.failure_streak > 0
            self.changes += 1
            self.changes_in_reply += 1
            self.repeated_changes += same > 0
            self.most_changes_by_one_tool = max(self.most_changes_by_one_tool, self.uses_of_tool + 1)
        if not same:
            self._values(arguments, changes)

    def _values(self, arguments: str, changes: bool) -> None:
        for value in (parse_arguments(arguments) or {}).values():
            self._values_seen += 1
            self.blank_values += value in ("", None)
            if type(value) is not str or len(value) > _GLANCE:
                continue
            if _QUOTED.match(lowered := value.lower()):
                self.quoted_values += 1
                self.quoted_structures += not value[-1].isdigit()
            elif value not in self._known:
                self.placeholders += bool(_PLACEHOLDER.search(lowered))
                if " " not in value:  # an id or an address that nobody gave it
                    self.unfounded_values += 1
                    self.unfounded_changes += changes
        self.quoted_share = self.quoted_values / max(self._values_seen, 1)

    def _result(self, message: Message, text: str) -> None:
        tool, call = self._open.get(message.get("tool_call_id") or "", (self._last_tool, 0))
        glance = text[:_GLANCE].lower()
        failed = bool(message.get("error") or _OPENS_FAILED.match(glance, 0, 100) or _FAILED.search(glance, 0, 100))
        self.result_size, self.largest_result = len(text), max(self.largest_result, len(text))
        if failed and _TRANSIENT.search(glance):  # trying again is right
            self.transient_failures += 1
            return
        same, empty = self._before("result", tool, text), bool(_EMPTY.match(glance))
        self.stale_results += same > 0
        self.results_without_news = self.results_without_news + 1 if same or failed else 0
        self.empty_results += empty
        self.empty_streak = self.empty_streak + 1 if empty else 0
        self.failures += failed
        self.failure_streak = self.failure_streak + 1 if failed else 0
        self.failure_rate = self.failures / max(self.calls, 1)
        self.recent_failure_rate += 0.3 * (failed - self.recent_failure_rate)
        self.stale_size += len(text) if same else 0
        if failed:
            self._failed_calls.add(call)
            self.crashes += bool(_CRASHED.search(glance))
            self.same_failure = max(self.same_failure, same)
            self.failed_changes += _changes(tool)
            self.violations += bool(_VIOLATION.search(glance))
            self._failing[tool] = self._failing.get(tool, 0) + 1
        else:
            self._failing.pop(tool, None)
        self.tools_left_failing = len(self._failing)
