"""Starts `xlabench lab FILE`, checks that it serves the notebook, and that the notebook displays a workbench."""

import contextlib
import secrets
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import nbclient
import nbformat
from jupyter_server.serverapp import list_running_servers

program, token = Path(sys.argv[1]), secrets.token_hex(16)
notebook = program.with_suffix(".ipynb")
options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}"]
with subprocess.Popen(["xlabench", "lab", program, "--", *options, "--log-level=ERROR"]) as server:
    try:
        deadline, url = time.monotonic() + 120, None
        while not url:
            assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.5)
            with contextlib.suppress(ValueError):  # Its file is only half written.
                url = next((each["url"] for each in list_running_servers() if each["pid"] == server.pid), None)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
        with direct.open(f"{url}?token={token}") as page:
            assert f"/lab/tree/{notebook.name}" in page.url, page.url
    finally:
        server.terminate()

(cell,) = nbclient.execute(nbformat.read(notebook, as_version=4)).cells
shown = {kind: content for output in cell.outputs for kind, content in output.get("data", {}).items()}
assert "application/vnd.jupyter.widget-view+json" in shown
assert "Peak memory" in shown["text/html"] and "fusion" in shown["text/html"]
