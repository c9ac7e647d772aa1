import re
import runpy
import shutil
from pathlib import Path

import msgspec

from heptad import Memories
from heptad.apps import load_app
from heptad.memory import cold
from heptad.testing import Harness, ScriptedModel

ROOT = Path(__file__).parents[2]


def served(direct, agent, tenant):
    """The harness's services, answered by the real one."""
    stack = direct.stack
    definition = stack.call(stack.store.add_definition(agent.definition))

    async def answer(call):
        call = msgspec.structs.replace(call, definition=definition, tenant=tenant)
        return await stack.call_async(direct.service.answer(call))

    return {"memory": answer}


def test_the_assistant_answers_from_the_manual_with_citations(direct, tenant, tmp_path):
    docs = tmp_path / "docs"
    docs.mkdir()
    for page in ("architecture.md", "stack.md"):
        shutil.copy(ROOT / "docs" / page, docs)
    (docs / "old.txt").write_bytes("发票".encode("gbk"))
    done = Memories(tenant).ingest_sync("manual", docs)
    assert (done.documents, list(done.skipped)) == (2, ["docs/old.txt"]) and done.embeddings

    [agent] = load_app(ROOT / "examples/manual_assistant/assistant.py")
    cited = "[docs/architecture.md#Side effects]"
    model = ScriptedModel("It is uncertain.", f"It is uncertain {cited}.")
    harness = Harness(agent, model=model, services=served(direct, agent, tenant))
    assert cited in harness.run_sync("What happens to a write when its executor dies?").output
    shown = re.findall(r"^\[docs/.*?\]", harness.prompts[0].messages[-1]["content"], re.MULTILINE)
    assert len(shown) == 3 and cited in shown


def test_a_pump_that_keeps_overheating_has_its_cold_history_analysed(stack, direct):
    example = runpy.run_path(str(ROOT / "examples/device_inspection/inspection.py"))
    agent = example["inspection"]
    harness = Harness(agent, services=served(direct, agent, "default"))
    assert harness.run_sync("Inspect PUMP-7", user="south-plant").output == "PUMP-7 is at 94 C."
    example["record_the_past"]("north-plant")
    stack.call(cold.move_down(stack.store))
    assert harness.run_sync("Inspect PUMP-3", user="north-plant").output == "PUMP-3 is at 61 C."
    assert "3 times in 72 hours, and 8 in all" in harness.run_sync("巡检 PUMP-7", user="north-plant").output
