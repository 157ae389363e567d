"""The routes, which scripts may rely on; their limits; and what a refusal tells."""

import json
import re
import socket
from pathlib import Path

import httpx
import pytest
from review.runs import serving

from histonote.review import case_routes
from histonote.review.guard import MAX_HEAD_BYTES, MAX_REQUEST_BYTES
from histonote.review.worklist import MAX_SEARCH_CHARS

SECRET = "Mrs X has a tumour"
SIGNED = {"author": "A", "revision": 0}
SELECTION = ["search", "group", "label", "sort", "reverse"]
# Each route's query parameters, then the fields of its body.
ROUTES = {
    "GET /": [],
    "HEAD /": [],
    "GET /api/session": [],
    "POST /api/blind": ["blind"],
    "GET /api/worklist": [*SELECTION, "page"],
    "GET /api/worklist/ids": SELECTION,
    "GET /api/case": ["slide"],
    "GET /api/case/report": ["slide"],
    "POST /api/case/correct": ["slide", "author", "revision", "changes"],
    "POST /api/case/undo": ["slide", "author", "revision"],
    "GET /api/slide": ["slide"],
    "GET /api/slide/tile": ["slide", "z", "x", "y"],
    "GET /api/slide/patch": ["slide", "x", "y", "width", "height", "size"],
    "GET /api/slide/heatmap": ["slide", "label"],
    "GET /api/state": [],
    "GET /api/gallery/ids": ["search", "concerns", "page"],
    "GET /api/gallery": ["search", "concerns", "page"],
    "GET /api/slide/thumbnail": ["slide"],
    "GET /api/clusters": ["count"],
    "GET /api/clusters/slide": ["slide", "count"],
    "GET /api/similar": ["slide", "x", "y"],
    "GET /api/regions": [],
    "GET /api/regions/slide": ["slide"],
    "GET /api/regions/unsure": [],
    "GET /api/regions/accuracy": [],
    "GET /api/regions/areas": ["by", "page"],
    "POST /api/regions/mark": ["author", "name", "strokes"],
    "POST /api/regions/classes": ["author", "old", "new"],
    "POST /api/regions/undo": ["author", "revision"],
    "POST /api/regions/import": ["author", "file", "geojson"],
    "POST /api/regions/accept": ["slide", "author", "revision", "marks_revision"],
    "GET /export/annotations.zip": [],
    "GET /export/{name}.csv": ["name"],
    "GET /api/notes": ["search", "state", "page"],
    "POST /api/notes": ["id", "text"],
    "GET /api/note": ["note"],
    "POST /api/note/correct": ["note", "author", "revision", "key", "headings"],
    "POST /api/note/undo": ["note", "author", "revision", "key"],
    "GET /export/corrections.csv": [],
    "GET /export/reviewed-labels.csv": [],
    "GET /export/blind-labels.csv": [],
    "GET /export/headings.jsonl": [],
    "GET /report.html": [],
}


def post(client, path, content):
    return client.post(f"api/{path}", content=content, headers={"content-type": "application/json"})


@pytest.mark.filterwarnings("ignore:Duplicate Operation ID")
def test_the_routes_are_those_that_were_released_and_documented(client):
    schema, found = client.app.app.openapi(), {}
    for path, methods in schema["paths"].items():
        for method, route in methods.items():
            names = [each["name"] for each in route.get("parameters", [])]
            for model in re.findall(r"schemas/(\w+)", str(route.get("requestBody"))):
                names += schema["components"]["schemas"][model]["properties"]
            found[f"{method.upper()} {path}"] = names

    assert found == ROUTES
    manual = (Path(__file__).parents[2] / "docs/review.md").read_text()
    assert [route for route in ROUTES if "/api/" in route and f"`{route}`" not in manual] == []


def test_a_request_has_limits(client):
    assert post(client, "notes", json.dumps({"text": "x" * MAX_REQUEST_BYTES})).status_code == 413
    assert post(client, "notes", iter([b"{}"])).status_code == 411
    assert (
        "1,000,000 characters" in post(client, "notes", json.dumps({"text": "x" * 1_000_001})).text
    )
    assert client.get("api/worklist?search=" + "x" * MAX_SEARCH_CHARS).status_code == 200
    assert client.get("api/worklist?search=x" + "x" * MAX_SEARCH_CHARS).status_code == 422


def test_a_stalled_or_endless_request_holds_up_no_other_and_is_not_logged(folder):
    with serving(folder) as (server, address):
        url = httpx.URL(address)
        with (
            socket.create_connection((url.host, url.port)) as stalled,
            socket.create_connection((url.host, url.port)) as endless,
        ):
            stalled.sendall(b"GET " + url.raw_path)
            endless.sendall(b"GET " + url.raw_path + b"x" * MAX_HEAD_BYTES)
            assert endless.recv(12) == b"HTTP/1.1 400"
            assert httpx.get(address, trust_env=False).status_code == 200
        server.terminate()
        log = server.communicate()[1]
    assert (server.returncode, url.params["token"] in log, "Traceback" in log) == (0, False, False)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("notes", "[" * 100_000),
        ("notes", f'{{"text": "{SECRET}'),
        ("notes", f'{{"text": "\xff{SECRET}"}}'.encode("latin-1")),
        ("notes", json.dumps({"text": [SECRET]})),
        ("notes", json.dumps({"id": SECRET * 9, "text": SECRET})),
        ("case/correct?slide=agreed", json.dumps(SIGNED | {"changes": {SECRET: 1}})),
        ("case/correct?slide=agreed", json.dumps(SIGNED | {"changes": {SECRET: SECRET}})),
        ("case/undo?slide=agreed", json.dumps(SIGNED | {"author": "\ud83d"})),
        ("case/undo?slide=agreed", '{"revision": ' + "9" * 5000 + "}"),
        ("note/correct?note=luad", json.dumps(SIGNED | {"key": "", "headings": [SECRET]})),
    ],
    ids=range(10),
)
def test_a_malformed_body_is_refused_and_not_repeated(client, caplog, path, content):
    answer = post(client, path, content)

    assert answer.status_code in (400, 422)
    assert "tumour" not in answer.text + caplog.text


@pytest.mark.parametrize(
    "query",
    [f"tile?z={2**63}&x=0&y=0", f"tile?z=0&x={10**30}&y=0", "patch?x=0&y=0&width=70000&height=1"],
)
def test_a_place_out_of_all_range_is_refused(client, query):
    assert client.get(f"api/slide/{query}&slide=disputed").status_code in (404, 422)


def test_a_fault_is_logged_without_its_message(client, monkeypatch, caplog):
    monkeypatch.setattr(case_routes, "report", lambda *_: int(SECRET))
    assert client.get("api/case/report?slide=agreed").status_code == 500
    assert "ValueError in test_routes.py" in caplog.text
    assert "tumour" not in caplog.text
