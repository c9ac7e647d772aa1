import csv
import gzip
import json
from datetime import date

import pyarrow as pa
import pytest
from pyarrow import parquet
from pydantic import BaseModel

from heptad import Agent
from heptad.errors import BadRequest
from heptad.pipelines.batch_goals import Goals
from heptad.pipelines.batch_results import Result, results_file
from heptad.runtime.requests import MAX_REQUEST_BYTES
from heptad.testing import ScriptedModel


class Shopper(BaseModel):
    zip: str = ""
    limit: float = 0
    vip: bool = False
    day: date | None = None


AGENT = Agent("shop", model=ScriptedModel("Done."), context_type=Shopper)
ROWS = [{"input": 'Where is "A", 订单?', "user": "007"}, {"input": "Two\nlines", "user": "u2"}]
CSV = 'input,user\n"Where is ""A"", 订单?",007\n"Two\nlines",u2\n'
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(name, content=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(Goals(str(tmp_path / name), AGENT.definition, "night", -50, **options))

    return read


def requests(lines):
    return [line.request or line.fault for line in lines]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", 'My goals;\n\nInput ; USER;\n"Where is ""A"", 订单?"; 007;\n;;\n"Two\nlines";u2;\n'),
        ("a.tsv", 'user\tinput\n007\tWhere is "A", 订单?\nuser\tinput\nu2\t"Two\nlines"'),
        ("a.jsonl", "\ufeff" + JSONL.replace("\n", "\r\n\r\n")),
        ("a.jsonl.gz", gzip.compress(JSONL.encode())),
    ],
    ids=["csv", "excel", "title and semicolons", "joined tabs", "windows", "gzip"],
)
def test_however_a_file_is_saved_it_gives_the_same_runs(read, name, content):
    found = requests(read(name, content))
    assert [{"input": each.input, "user": each.user} for each in found] == ROWS
    assert found == requests(read("plain.jsonl", JSONL))


def test_parquet_may_be_a_file_or_a_folder_of_parts(read, tmp_path):
    (tmp_path / "parts").mkdir()
    parquet.write_table(pa.Table.from_pylist([row | {"task": None} for row in ROWS]), tmp_path / "a.parquet")
    for number, row in enumerate(ROWS):
        parquet.write_table(pa.Table.from_pylist([row]), tmp_path / "parts" / f"{number}.parquet")
    assert requests(read("a.parquet")) == requests(read("parts")) == requests(read("a.jsonl", JSONL))


def test_ids_never_change_and_do_not_depend_on_other_lines(read):
    lines = read("a.jsonl", '"Hi"\n{"input": "Hi"}\n{"id": 7, "input": "Hi"}\n{"id": "订单 1", "input": "Hi"}')
    ids = [line.request.id for line in lines]
    assert ids == [
        "night:=5d75da5ad95ea5239caa.1",
        "night:=5d75da5ad95ea5239caa.2",
        "night:7",
        "night:_=08440186972195aac783",
    ]
    assert read("b.jsonl", '"Other"\n{\n{"input": "Hi", "priority": 3}')[2].request.id == ids[0]


def test_each_bad_line_has_its_number_and_cause_and_the_rest_are_read(read):
    bad = {
        b'{"input": "cut': "one JSON object",
        b'{"input": " "}': "not valid",
        b'{"user": "u"}': "'input' is missing",
        b'{"input": "a", "usr": "u"}': "'usr' is not a field",
        b'{"input": "a", "context": {"limit": "high"}}': "context does not fit",
        b'{"objective": "a", "constraints": ["nonsense <"]}': "not valid",
        b'{"id": 1, "input": "again"}': "Line 1 has the same id",
        b'{"input": "caf\xe9"}': "not UTF-8",
        b'{"input": "a", "context": {"zip":' + b"[" * 5000 + b"]" * 5000 + b"}}": "JSON object",
        b'"' + b"a" * 2 * MAX_REQUEST_BYTES + b'"': "8,000,000 bytes",
    }
    first, *middle, last = read("a.jsonl", b"\n".join([b'{"id": 1, "input": "a"}', b"", *bad, b'"last"']))
    assert (first.request.input, last.request.input, last.number) == ("a", "last", len(bad) + 3)
    for number, (line, cause) in enumerate(zip(middle, bad.values(), strict=True), 3):
        assert line.number == number and cause in line.fault


def test_a_stray_comma_or_quote_is_a_bad_line_and_never_a_shorter_goal(read):
    lines = read("a.csv", 'input\n"Two\nlines"\nHello, world\nfine\n"open\nswallowed\n')
    assert [(line.number, bool(line.request)) for line in lines] == [(2, True), (4, False), (5, True), (6, False)]
    assert "Lines 6 to 7" in lines[-1].fault


def test_cells_take_the_types_that_the_agent_declares(read):
    header = ",Question,priority,context.zip,CONTEXT.LIMIT,context.vip,context.day,Expected\n"
    rows = '0,Hi,1.0,00123,2.5,TRUE,2024-03-15,yes\n1,Hi,,1,"2,5"\n2,Hi,,,,,01/02/2024\n'
    good, comma, day = read("a.csv", header + rows, input_column="question", keep=["Expected"])
    assert good.request.context == {"zip": "00123", "limit": 2.5, "vip": True, "day": "2024-03-15"}
    assert (good.request.priority, good.kept) == (1, {"Expected": "yes"})
    assert "context.limit is '2,5'" in comma.fault and "context.day is '01/02/2024'" in day.fault


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.csv", "question\nHi\n", "--input"),
        ("a.csv", "input,user,User\n", "two columns"),
        ("a.xlsx", "", "must end in"),
        ("a.parquet", "input\n", "cannot be read"),
        ("a.jsonl.gz", gzip.compress(JSONL.encode())[:-9], "cannot be read"),
        ("missing.csv", None, "no file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(read, name, content, cause):
    with pytest.raises(BadRequest, match=cause):
        read(name, content)


def test_results_stay_text_in_a_spreadsheet_and_are_readable_after_an_interrupt(tmp_path):
    result = Result(line=1, id="订单", status="succeeded", output="=1+1", cost=0.5, kept={"note": {"a": 1}})
    for name in ("a.csv", "a.parquet"):
        with pytest.raises(KeyboardInterrupt), results_file(str(tmp_path / name), ["note"]) as add:
            add(result)
            raise KeyboardInterrupt
    [cells] = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    [row] = parquet.read_table(tmp_path / "a.parquet").to_pylist()
    assert (cells["line"], cells["id"], cells["output"], cells["note"]) == ("1", "订单", "'=1+1", '{"a":1}')
    assert (row["line"], row["output"], row["cost"], row["note"]) == (1, "=1+1", 0.5, '{"a":1}')
