"""KernelGYM's protocol, and who may use it."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import refusal
from serving import HANGS, POOL, PROBLEM, RIGHT, WRONG, kernel, request, serving

TRITON = """
os.environ["TRITON_INTERPRET"] = "1"
import triton, triton.language as tl
@triton.jit
def pool(x, y):
    i = tl.arange(0, 512)
    tl.store(y + i, tl.maximum(tl.load(x + 2 * i, i < 300), tl.load(x + 2 * i + 1, i < 300)), i < 300)
"""
MARKUP = "<img src=x onerror=\"document.title='ran'\">"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("state"), "--max-queue", "4") as server:
        yield server


def test_a_right_kernel_gets_times_and_coverage(server):
    lines = ["y = x.new_empty(len(x), 3, 25)", "assert len(x) == 4", "pool[(1,)](x.contiguous(), y)", "return y"]
    result = server.evaluate(kernel(*lines, before=TRITON), run_performance=True, detect_decoy_kernel=True)
    assert (result["status"], result["correctness"], result["decoy_kernel"]) == ("completed", True, False), result
    assert result["speedup"] == pytest.approx(result["reference_runtime"] / result["kernel_runtime"])
    assert 1 == result["metadata"]["num_custom_kernels"] < result["metadata"]["num_total_kernels"]
    assert (result["error_code"], result["assay"]["verdict"]) == (None, "correct")
    assert server.get(f"/results/{result['task_id']}").json() == result
    assert server.evaluate(RIGHT)["decoy_kernel"]


@pytest.mark.parametrize(
    ("code", "fields", "status", "error_code", "text"),
    [
        (WRONG, {}, "completed", "CORRECTNESS_ERROR", "worst element"),
        (kernel("os.abort()"), {}, "completed", "RUNTIME_ERROR", "signal 6"),
        (kernel("raise ValueError('\\ud800')"), {}, "completed", "RUNTIME_ERROR", "ValueError"),
        ("class ModelNew(", {}, "failed", "COMPILATION_ERROR", "SyntaxError"),
        (HANGS, {"timeout": 2}, "timeout", "TIMEOUT_ERROR", "a call of forward took more than 2 s"),
        (RIGHT, {"reference_code": "import torch"}, "failed", "VALIDATION_ERROR", "defines no Model"),
    ],
)
def test_a_failure_has_its_code_and_costs_one_task(server, code, fields, status, error_code, text):
    result = server.evaluate(code, **fields)
    assert (result["status"], result["error_code"], result["correctness"]) == (status, error_code, False)
    assert text in server.get(f"/status/{result['task_id']}").json()["error_message"]
    assert server.evaluate(RIGHT)["correctness"]


def test_another_entry_point(server):
    renamed = {"reference_code": PROBLEM.replace("Model", "Net"), "entry_point": "Net"}
    assert server.evaluate(RIGHT.replace("Model", "Net"), **renamed)["correctness"]
    assert "defines no NetNew" in server.evaluate(RIGHT, **renamed)["error_message"]


def test_an_entry_point_may_use_the_usual_names_for_its_parts(server):
    outer = "\nclass Net{0}(torch.nn.Module):\n    def forward(self, x):\n        return -Model{0}()(x)\n"
    problem, code = PROBLEM + outer.format(""), RIGHT + outer.format("New")
    assert server.evaluate(code, reference_code=problem, entry_point="Net")["correctness"]
    assert server.evaluate(RIGHT, reference_code=problem)["correctness"]


def test_null_is_the_default_and_an_id_may_be_a_number(server):
    result = server.evaluate(RIGHT, task_id=7, **dict.fromkeys(["timeout", "priority", "entry_point", "force_refresh"]))
    assert (result["task_id"], result["correctness"]) == ("7", True)


def test_a_refresh_with_other_code_replaces_a_task_that_is_not_finished(server):
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(server.evaluate, HANGS, task_id="replaced")
        server.wait_until("replaced", "processing")
        assert server.evaluate(WRONG, task_id="replaced", force_refresh=True)["error_code"] == "CORRECTNESS_ERROR"
        assert "cancelled" in first.result()["error_message"]


def test_an_id_is_one_task(server):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: server.evaluate(RIGHT, task_id="a/b' c"), range(2))
    assert first == second == server.get("/results/a/b' c").json()
    assert "other code" in server.evaluate(WRONG, task_id="a/b' c")["metadata"]["warning"]
    assert not server.evaluate(WRONG, task_id="a/b' c", force_refresh=True)["correctness"]


def test_a_batch(server):
    tasks = [request(code, measure_performance=False) for code in (RIGHT, WRONG, "")]
    batch = server.post("/evaluate/batch", json={"batch_id": "b", "tasks": tasks}).json()
    assert [result["correctness"] for result in batch["results"]] == [True, False, False]
    assert (batch["total_tasks"], batch["completed_tasks"], batch["failed_tasks"]) == (3, 2, 1)


def test_the_queue_has_a_limit_and_tasks_can_be_cancelled(server):
    tasks = [server.leave(HANGS) for _ in range(4)]
    server.wait_until(tasks[0], "processing")
    assert server.get(f"/status/{tasks[2]}").json()["queue_position"] == 2
    assert server.get(f"/results/{tasks[2]}").status_code == 404
    assert server.post("/evaluate", json=request(RIGHT)).status_code == 429
    assert server.get("/health").json()["queue_status"]["pending"] == 3
    assert 'assay_tasks{stage="judge"} 4' in server.get("/metrics").text
    assert [server.delete(f"/tasks/{task}").status_code for task in [*tasks[::-1], tasks[0]]] == [200] * 4 + [404]
    assert "cancelled" in server.get(f"/results/{tasks[0]}").json()["error_message"]
    assert server.evaluate(RIGHT)["correctness"]


@pytest.mark.parametrize(
    ("fields", "headers", "status", "cause"),
    [
        ({"kernel_code": "#" * 100_001}, {}, 400, "kernel_code: String should have at most 100000"),
        ({"kernel_code": "#" * 2**21}, {}, 413, "larger than"),
        ({"task_id": "a\n"}, {}, 400, "task_id"),
        ({"entry_point": "Model; import os"}, {}, 400, "entry_point"),
        ({"reference_backend": "torch_compile"}, {}, 400, "reference_backend"),
        ({}, {"Origin": "http://page.test"}, 403, "a web page"),
        ({}, {"Host": "page.test"}, 403, "only to localhost"),
        ({}, {"Content-Type": "text/plain"}, 415, "application/json"),
    ],
)
def test_a_refusal_names_its_cause(server, fields, headers, status, cause):
    response = server.post("/evaluate", json=request(RIGHT) | fields, headers=headers)
    assert response.status_code == status
    assert cause in response.json()["message"]


def test_openapi_lists_the_routes(server):
    assert {"/evaluate", "/evaluate/batch", "/health"} <= server.get("/openapi.json").json()["paths"].keys()


@pytest.mark.extra
def test_the_page_shows_text_as_text_and_cannot_submit(server):
    from playwright.sync_api import sync_playwright

    server.evaluate(kernel(f"raise ValueError({MARKUP!r})"), task_id=MARKUP)
    waiting = server.leave(HANGS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("google-chrome"))
        page = browser.new_page(viewport={"width": 400, "height": 800})
        page.goto(str(server.base_url))
        page.locator("summary").first.click()
        assert f"ValueError: {MARKUP}" in page.locator("details").first.inner_text()
        assert waiting in page.locator("#queue").inner_text()
        assert (page.title(), page.locator("img").count()) == ("Assay's judge", 0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        page.goto(f"{server.base_url}/health")
        options = "{method: 'POST', headers: {'Content-Type': 'application/json'}, body: JSON.stringify(body)}"
        assert page.evaluate(f"body => fetch('/evaluate', {options}).then(r => r.status)", request(RIGHT)) == 403
    server.delete(f"/tasks/{waiting}")


def test_a_token_guards_every_route(tmp_path):
    assert "needs a token" in refusal("serve", "--host", "0.0.0.0", "--state", tmp_path, program="assay-judge")
    with serving(tmp_path, env={"ASSAY_TOKEN": "secret"}) as server:
        assert server.get("/health").status_code == server.get("/", auth=("", "other")).status_code == 401
        assert server.get("/health", headers={"Authorization": "Bearer secret"}).status_code == 200
        server.auth = ("anyone", "secret")
        assert server.evaluate(kernel("assert 'secret' not in os.environ.values()", POOL))["correctness"]
        assert "another server uses" in refusal("serve", "--port", "0", "--state", tmp_path, program="assay-judge")


def test_a_server_that_stops_tells_its_clients_and_keeps_their_tasks(tmp_path):
    with serving(tmp_path) as server, ThreadPoolExecutor(1) as pool:
        answer = pool.submit(server.post, "/evaluate", json=request(HANGS, task_id="kept"))
        server.wait_until("kept", "processing")
        server.process.terminate()
        assert (answer.result().status_code, "after a restart" in answer.result().json()["message"]) == (503, True)
        assert "Traceback" not in server.process.stderr.read()
    assert sqlite3.connect(tmp_path / "tasks.sqlite").execute("SELECT id, stage FROM tasks").fetchall() == [
        ("kept", "judge")
    ]


def test_accepted_tasks_survive_a_kill(tmp_path):
    with serving(tmp_path) as server:
        slow = kernel(POOL, before="import time; time.sleep(3)")
        tasks = [server.leave(code, measure_performance=False) for code in (slow, WRONG)]
        server.wait_until(tasks[0], "processing")
        server.process.kill()
    with serving(tmp_path) as server:
        server.wait_until(tasks[1], "completed")
        assert [server.get(f"/results/{task}").json()["correctness"] for task in tasks] == [True, False]
    sqlite3.connect(tmp_path / "tasks.sqlite").execute("PRAGMA user_version = 2")
    assert "a newer Assay" in refusal(
        "serve", "--port", "0", "--device", "cpu", "--state", tmp_path, program="assay-judge"
    )


@pytest.mark.extra
def test_the_same_server_feeds_a_local_ray_cluster(tmp_path):
    # On loopback alone. Without this file in its home, Ray asks the clouds' metadata servers where it runs.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    local = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with serving(tmp_path / "state", "--ray", "local", env=local) as server:
        assert [server.evaluate(code)["correctness"] for code in (RIGHT + "# cpp_extension", WRONG)] == [True, False]
