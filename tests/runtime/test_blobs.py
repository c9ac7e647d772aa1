"""Large values in a folder and in S3, which here is as much of it as pyarrow uses, on loopback."""

import asyncio
import io
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from puppet import call, turn, until

from heptad.core.events import Returned
from heptad.core.values import Outcome
from heptad.errors import BadRequest, StackError
from heptad.pipelines.batch_files import RowFile
from heptad.pipelines.batch_results import results_file
from heptad.store import codec
from heptad.store.blob_users import BLOB_NAME
from heptad.store.blobs import Blobs, BlobsAway, outlasting

VALUE = {"text": "订单" * 200_000}


def unchunked(stream):
    data = b""
    while size := int(stream.readline(), 16):
        data += stream.read(size + 2)[:-2]
    while stream.readline().strip():
        pass
    return data


class Bucket(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        if "list-type" in url.query:
            self.reply(200, b"<ListBucketResult><KeyCount>0</KeyCount></ListBucketResult>")
        elif url.path not in self.server.objects:
            self.reply(404, b"")
        else:
            first, last = map(int, re.findall(r"\d+", self.headers.get("range", "0-999999999")))
            self.reply(200, self.server.objects[url.path][first : last + 1])

    do_HEAD = do_GET

    def do_PUT(self):
        data = self.body()
        if not self.server.read_only:
            self.server.objects[urlsplit(self.path).path] = data
            self.server.puts += 1
        self.reply(403 if self.server.read_only else 200, b"")

    def do_POST(self):
        """The start or the end of an upload in parts, of which there is only ever one."""
        self.body()
        name = "CompleteMultipartUploadResult" if "uploadId" in self.path else "InitiateMultipartUploadResult"
        self.reply(200, f"<{name}><UploadId>1</UploadId></{name}>".encode())

    def body(self):
        chunked = self.headers["transfer-encoding"] == "chunked"
        data = unchunked(self.rfile) if chunked else self.rfile.read(int(self.headers.get("content-length", 0)))
        return unchunked(io.BytesIO(data)) if self.headers["content-encoding"] == "aws-chunked" else data

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.send_header("etag", '"1"')
        self.send_header("last-modified", self.date_time_string())
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def s3(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, server.puts, server.read_only = {}, 0, False
        where = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.server_port}"
        server.url = f"s3://key:hush-hush@bucket/heptad?{where}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


async def test_a_value_goes_to_s3_once_for_each_tenant_and_any_node_reads_it(s3):
    name = await Blobs(s3.url).put("acme", VALUE)
    assert await Blobs(s3.url).put("acme", VALUE) == name
    assert (list(s3.objects), s3.puts) == ([f"/bucket/heptad/v1/acme/{name[:2]}/{name}.json"], 1)
    assert await Blobs(s3.url).get("acme", name) == VALUE
    with pytest.raises(StackError, match="cannot be read"):
        await Blobs(s3.url).get("other", name)


async def test_a_refused_upload_is_an_error_and_not_a_name(s3):
    s3.read_only = True
    with pytest.raises(StackError, match=r"cannot be stored.*ACCESS_DENIED"):
        await outlasting(lambda: Blobs(s3.url).put("acme", VALUE))


async def test_an_outage_is_waited_out_and_a_missing_value_is_not(tmp_path, caplog):
    blobs = Blobs(str(mount := tmp_path / "mount"))
    mount.touch()  # so nothing can be made below it
    with pytest.raises(BlobsAway):
        await blobs.put("acme", VALUE)
    storing = asyncio.create_task(outlasting(lambda: blobs.put("acme", VALUE)))
    while "waits for the blob store" not in caplog.text:
        await asyncio.sleep(0.01)
    mount.unlink()
    name = await storing
    assert await blobs.get("acme", name) == VALUE
    with pytest.raises(StackError, match="cannot be read"):
        await outlasting(lambda: blobs.get("other", name))


def test_a_batchs_files_in_s3_fail_by_name_and_without_their_password(s3):
    place, s3.read_only = s3.url.replace("heptad?", "goals.jsonl?"), True
    with pytest.raises(BadRequest, match=r"^There is no file s3://bucket/goals.jsonl.$"):
        RowFile(place, ("input",))
    with pytest.raises(BadRequest, match=r"^s3://bucket/goals.jsonl cannot be written"), results_file(place, ()):
        pass


@pytest.mark.parametrize("slip", [("s3:", "s4:"), ("hush-hush", "hush hush")])
async def test_a_bad_address_names_the_setting_and_not_its_password(slip, s3):
    with pytest.raises(StackError, match="HEPTAD_BLOB_URL") as raised:
        await Blobs(s3.url.replace(*slip)).put("acme", VALUE)
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize("texts", [["订" * 100_000], ["订" * 100_000] * 3, ["订" * 300_000, "单" * 100_000]])
async def test_size_is_counted_in_bytes(tmp_path, texts):
    blobs = Blobs(str(tmp_path))
    line = await codec.spill(blobs, "t", codec.encode({"texts": texts}))
    assert len(line) < 1_000 and await codec.load(blobs, "t", line, dict) == {"texts": texts}
    assert not codec.too_large("x" * 200_000)


async def test_a_results_blob_is_still_named_when_its_beginning_is_spilled(tmp_path):
    blobs, beginning = Blobs(str(tmp_path)), "订" * 55_000
    returned = Returned(0, 1, Outcome(beginning, shown=beginning, blob=await blobs.put("t", VALUE)))
    line = await codec.spill(blobs, "t", codec.encode(returned))
    assert returned.outcome.blob in BLOB_NAME.findall(line)
    assert await codec.load_events(blobs, "t", line) == [returned]


@pytest.mark.parametrize("large", ["reply", "result of a write"])
def test_a_run_rides_out_an_outage_of_the_blob_store(case, stack, large):
    gate, blobs = case.gate(), Path(stack.settings.blobs)
    label = case.name + "x" * 300_000
    paying = call("pay", label=label, gate="" if large == "reply" else gate)
    run = case.start(turn(paying, gate=gate if large == "reply" else ""))
    gate.reached()

    def warnings():
        logs = (stack.settings.home / "logs" / "ray").glob("worker-*")
        return sum(log.read_text(errors="replace").count("waits for the blob store") for log in logs)

    before, kept = warnings(), blobs.rename(blobs.with_name("blobs-away"))
    try:
        blobs.touch()
        gate.open()
        until(lambda: warnings() > before)
    finally:
        blobs.unlink()
        kept.rename(blobs)
    assert (run.wait_sync().status, case.lines()) == ("succeeded", [label])
