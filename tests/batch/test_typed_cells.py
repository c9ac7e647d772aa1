from datetime import date, datetime

import pyarrow as pa
from pyarrow import parquet
from pydantic import BaseModel

from heptad import Agent
from heptad.pipelines.batch_goals import Goals


class Trip(BaseModel):
    day: date | None = None


DEFINITION = Agent("trips", model="ollama:qwen3", context_type=Trip).definition


def test_a_number_in_place_of_a_date_spoils_only_its_line(tmp_path):
    (file := tmp_path / "goals.jsonl").write_text('{"input": "Go", "context.day": 20240315}\n"Stay"')
    bad, good = Goals(str(file), DEFINITION, "trips", 0)
    assert "Write dates like" in bad.fault
    assert good.request.input == "Stay"


def test_times_in_nanoseconds_are_read(tmp_path):
    times = pa.array([1_710_460_800_000_001_999], pa.timestamp("ns"))
    parquet.write_table(pa.table({"input": ["Go"], "at": times}), file := tmp_path / "goals.parquet")
    [line] = Goals(str(file), DEFINITION, "trips", 0, keep=["at"])
    assert line.kept == {"at": datetime(2024, 3, 15, microsecond=1)}
