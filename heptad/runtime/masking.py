"""What logs and spans may say: no card, ID or phone number, listed word or secret."""

import os
import re
from collections.abc import Iterable

from heptad.core.redaction import Redaction, Redactor, without_keys
from heptad.tools.redact import spellings, with_lines, without

_SHORTEST_SECRET = 8  # hiding "true" or "1" would only garble the log
_SECRET_NAME = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)S?$", re.IGNORECASE)
_secrets: list[str] = []
_redactor = Redactor(Redaction(phones=True))


def mask(text: str) -> str:
    return _redactor.text(without_keys(without(text, _secrets)))


def hide(secrets: Iterable[str], shortest: int = _SHORTEST_SECRET) -> None:
    """From now on, in this process. A key of many lines may be printed a line at a time."""
    found = spellings(with_lines(secret for secret in secrets if len(secret) >= shortest))
    _secrets[:] = sorted({*_secrets, *found}, key=len, reverse=True)


def hide_environment() -> None:
    hide(value for name, value in os.environ.items() if _SECRET_NAME.search(name))


def hide_words(redaction: Redaction) -> None:
    global _redactor
    if redaction.words != _redactor.settings.words:
        _redactor = Redactor(Redaction(phones=True, words=redaction.words))


hide_environment()
