"""Headless Chromium, whose WebGPU is a software adapter with no f16."""

import json
import os
import queue
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import kbuild

_QUIET = [
    *("--headless", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_PAGE = """<!doctype html><script type="module">
const answer = await import("./answering.js").then((one) => one.default()).then(
  (value) => ({ value }), (error) => ({ error: error.stack ?? String(error) }));
await fetch("/", { method: "POST", body: JSON.stringify(answer) });
</script>"""


def chromium(profile):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("there is no chromium")
    return [program, *_QUIET, *["--no-sandbox"] * (os.geteuid() == 0), f"--user-data-dir={profile}"]


class _Handler(SimpleHTTPRequestHandler):
    def do_POST(self):
        self.server.answers.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def answer_of(folder, module):
    """Serves the folder, and gives what the module's default export resolves to in a page there."""
    command = [*chromium(folder / "profile"), "--enable-unsafe-webgpu"]
    (folder / "answering.js").write_text(module)
    (folder / "answering.html").write_text(_PAGE)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.answers = queue.Queue()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = f"http://127.0.0.1:{server.server_port}/answering.html"
        with subprocess.Popen([*command, page], stderr=subprocess.DEVNULL) as browser:
            try:
                answer = server.answers.get(timeout=300)
            finally:
                browser.terminate()
                server.shutdown()
    assert "error" not in answer, answer["error"]
    return answer["value"]


def with_internals(build_dir, folder):
    kbuild.export(build_dir, "js", folder, name="app")
    with (folder / "app.js").open("a") as module:
        module.write("export { TABLES, Pipelines, lack, valueOf };")
