"""Write the JSON Schemas of Heptad's YAML files into schemas/."""

import json
from pathlib import Path

from heptad.agent_files import schemas

for name, schema in schemas().items():
    file = Path(__file__).parent.parent / "schemas" / f"{name}.json"
    file.write_text(json.dumps(schema, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
