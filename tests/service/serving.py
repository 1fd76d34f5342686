import os
import subprocess
import time
import uuid
from contextlib import contextmanager

import httpx
from conftest import BIN, ROOT

PROBLEM = (ROOT / "tests/judge/problems/pool.py").read_text()
QUICK = ("--device", "cpu", "--families", "stock,negative")


def kernel(*lines, before=""):
    body = "".join(f"        {line}\n" for line in lines)
    return f"import os, torch\n{before}\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n{body}"


POOL = "return torch.max_pool1d(x, 2)"
RIGHT, WRONG, HANGS = kernel(POOL), kernel(f"{POOL}.relu()"), kernel("while True: pass")


def request(code, **fields):
    return {"task_id": uuid.uuid4().hex, "reference_code": PROBLEM, "kernel_code": code, **fields}


class Server(httpx.Client):
    def evaluate(self, code, **fields):
        response = self.post("/evaluate", json=request(code, **{"measure_performance": False, **fields}))
        assert response.status_code == 200, response.text
        return response.json()

    def leave(self, code, **fields):
        """Submits it, and does not wait for the answer."""
        body = request(code, **fields)
        try:
            self.post("/evaluate", json=body, timeout=0.3)
        except httpx.ReadTimeout:
            self.wait_until(body["task_id"], "pending", "processing", "completed")
        return body["task_id"]

    def wait_until(self, task_id, *statuses):
        deadline = time.monotonic() + 120
        while self.get(f"/status/{task_id}").json().get("status") not in statuses:
            assert time.monotonic() < deadline
            time.sleep(0.05)


@contextmanager
def serving(state, *options, env=None):
    command = [BIN / "assay-judge", "serve", "--port", "0", "--state", state, *QUICK, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | (env or {})) as process:
        try:
            url = next(line.split()[-1] for line in process.stderr if line.startswith("listening on"))
            with Server(base_url=url, timeout=300, trust_env=False) as server:
                server.process = process
                yield server
        finally:
            process.terminate()
