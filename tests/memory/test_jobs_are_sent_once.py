"""A request that starts a job may have started it even though it failed, so the client does not repeat it."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from heptad import Memories
from heptad.errors import Unavailable
from heptad.remote import RemoteSession
from heptad.settings import Settings


@pytest.mark.parametrize("method", ["erase_sync", "export_sync"])
def test_a_job_that_fails_over_http_is_not_asked_for_again(method):
    paths = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_error(504 if len(paths) == 1 else 400)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings = Settings(url=f"http://127.0.0.1:{server.server_port}", api_key="k" * 32)
        with RemoteSession(settings) as remote, pytest.raises(Unavailable, match="504"):
            getattr(Memories(connection=remote), method)(user="li")
        server.shutdown()
    assert len(paths) == 1
