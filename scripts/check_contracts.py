"""Compare Heptad's schema checks with the verdicts of the JSON Schema Test Suite.

Usage: python scripts/check_contracts.py DATA_DIR, a folder that holds cases.jsonl.gz and remotes.jsonl.gz at any depth.
"""

import gzip
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from heptad.core.schema import checker, vet
from heptad.errors import DefinitionError

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def rows(path: Path) -> list[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def in_draft(schema: Any, draft: str) -> Any:
    """The suite names draft 7 by folder, where a contract names it with $schema."""
    return {"$schema": DRAFT_7} | schema if draft == "draft7" and isinstance(schema, dict) else schema


def main(folder: Path) -> int:
    remotes = next(folder.rglob("remotes.jsonl.gz"), None)
    if remotes is None:
        sys.exit(f"{folder} holds no remotes.jsonl.gz")
    documents = rows(remotes)
    total: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for case in rows(remotes.with_name("cases.jsonl.gz")):
        draft = case["draft"]
        schema = in_draft(case["schema"], draft)
        known = {each["uri"]: in_draft(each["schema"], draft) for each in documents}
        total[draft] += 1
        try:
            vet(schema, known)
            problem = checker(schema, documents=known)(case["data"])
        except DefinitionError as error:
            print(f"{case['id']}: the schema was refused: {error}")
            continue
        if (problem is None) == case["valid"]:
            right[draft] += 1
        else:
            print(f"{case['id']}: {problem or 'accepted'}, but valid is {case['valid']}")
    for draft in total:
        print(f"{draft}: {right[draft]} of {total[draft]} verdicts as expected")
    return int(right != total)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
