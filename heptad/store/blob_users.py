"""Which blobs nothing refers to. A value is stored once for a tenant, so many runs may share it."""

import re
from collections.abc import Collection, Sequence

from heptad.store.store import Store

BLOB_NAME = re.compile(r'"([0-9a-f]{64})"')
_MARKS = ('"blob":"', '{"spilled":')  # a text with neither names no blob
_IN_ARCHIVE = """
    SELECT DISTINCT name[1] FROM heptad.runs, regexp_matches(convert_from(journal, 'UTF8'), %s, 'g') AS name
    WHERE tenant = %s AND id <> ALL(%s) AND name[1] = ANY(%s)
      AND (position(%s IN journal) > 0 OR position(%s IN journal) > 0)
"""


async def unused(store: Store, tenant: str, names: Collection[str], but_for_runs: Sequence[str] = ()) -> set[str]:
    """Redis is read first, so that a run on its way to the archive is seen."""
    left = set(names)
    if not left:
        return left
    for text in await store.scan({"op": "texts_with", "tenant": tenant, "marks": _MARKS}):
        left.difference_update(BLOB_NAME.findall(text))
    values = [BLOB_NAME.pattern, tenant, list(but_for_runs), list(left), *map(str.encode, _MARKS)]
    return left - {name for (name,) in await store.archive.query(_IN_ARCHIVE, values)}
