"""The command, and who is let in."""

import json
import re
import signal
import socket
from urllib.parse import urljoin

import httpx
import psutil
import pytest
from inputs import errors, read_corrections
from review.runs import connect, serving

from histonote.scheme import Label

EDIT = {"author": "A", "revision": 0, "changes": {"lusc": 1}}
PATHS = [
    "",
    "web/main.js",
    "api/regions",
    "export/annotations.zip",
    "api/slide/tile?slide=disputed&z=0&x=0&y=0",
]


def test_a_confirmed_correction_survives_the_death_of_the_server(folder):
    with serving(folder) as (server, address):
        token = address.partition("token=")[2]
        url = httpx.URL(
            address, path="/api/case/correct", params={"slide": "agreed", "token": token}
        )
        assert httpx.post(url, json=EDIT, trust_env=False).status_code == 200
        server.kill()
    assert read_corrections(folder).labels == {"agreed": {"lusc": Label.PRESENT}}


def test_it_listens_on_loopback_without_torch_logs_no_secret_and_stops_cleanly(folder):
    with serving(folder) as (server, address):
        port, token = re.fullmatch(r"http://127\.0\.0\.1:(\d+)/\?token=(\S{40,})", address).groups()
        assert httpx.get(address, trust_env=False).status_code == 200
        process = psutil.Process(server.pid)
        listening = [each.laddr for each in process.net_connections() if each.status == "LISTEN"]
        assert listening == [("127.0.0.1", int(port))]
        assert not [each for each in process.memory_maps() if "libtorch" in each.path]
        server.send_signal(signal.SIGINT)
        output, log = server.communicate()
    assert (server.returncode, output) == (0, "")
    assert token not in log
    assert "Traceback" not in log


def test_a_start_that_cannot_work_says_why(run, folder, tmp_path):
    def refusal(*arguments):
        result = run("review", "--port", 0, *arguments)
        assert result.exit_code == 2
        return errors(result)[-1]

    (tmp_path / "empty").mkdir()
    assert "nothing to show" in refusal()
    assert "other labels than the run's scheme" in refusal(folder, "--scheme", "breast")
    assert "holds no slides" in refusal(tmp_path / "empty")
    assert "no note could be read" in refusal(tmp_path / "edits", "--notes", tmp_path / "none.txt")
    assert not (tmp_path / "edits").exists()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "or 0 for a free one" in refusal(folder, "--port", taken.getsockname()[1])
    (folder / "corrections.sqlite").write_text("not a database" * 100)
    assert "corrections.sqlite: is damaged" in refusal(folder)
    (folder / "run.json").write_text('{"format_version": 2}')
    assert "upgrade histonote" in refusal(folder)


@pytest.mark.parametrize("path", PATHS)
def test_every_request_needs_the_token_and_our_own_host_and_origin(client, path):
    assert client.get(path).status_code == 200
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    cookie = {"Cookie": f"histonote={client.access.token}"}
    assert client.get(path, headers=tunnel | cookie).status_code == 200
    for foreign in [
        {"Host": "127.0.0.1.example.org:8765"},
        {"Origin": "http://example.org"},
        {"Origin": "http://127.0.0.1:8766"},
        {"Origin": "null"},
        {"Cookie": "histonote=guess"},
    ]:
        assert client.get(path, headers=cookie | foreign).status_code == 403
    client.cookies.clear()
    refused = client.get(path)
    assert refused.status_code == 403
    assert client.access.base not in refused.text + str(refused.headers)
    assert client.get("", params={"token": "gü"}).status_code == 403


def test_the_cookie_admits_all_that_the_page_names_even_without_its_base(client):
    address = f"http://127.0.0.1:8765/?token={client.access.token}"
    links = re.findall(r'(?:href|src)="([^"]+)"', client.get(address).text)
    assert {client.get(urljoin(address, link)).status_code for link in links} == {200}
    assert client.head(address).status_code == 200


def test_the_cookie_goes_to_no_other_server_on_this_machine(client, folder):
    other = connect(folder)
    for address in ("http://127.0.0.1:8766/", f"http://127.0.0.1:8766{other.access.base}"):
        assert "cookie" not in client.build_request("GET", address).headers
    assert other.access.token != client.access.token


@pytest.mark.parametrize("path", [*PATHS, "missing", "api/case"])
def test_every_answer_carries_the_policy_and_is_not_cached(client, path):
    headers = client.get(path).headers
    assert "default-src 'none'; script-src 'self';" in headers["content-security-policy"]
    assert headers["cache-control"] == "no-store"


def test_only_the_page_and_its_data_are_served(client, folder):
    for path in ("docs", "openapi.json", "run.json", "web/%2e%2e/app.py", "export/slides.csv"):
        assert client.get(path).status_code == 404
    for name in (folder / "disputed.tif", "disputed.tif", "../run/disputed"):
        assert client.get("api/slide", params={"slide": str(name)}).status_code == 404
    assert "sandbox" in client.get("report.html").headers["content-security-policy"]


def test_slides_that_have_moved_with_the_results_or_alone_are_found(folder, tmp_path):
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"folder": str(tmp_path / "old/run")}))
    (folder / "slides.csv").write_text(f"slide_id,slide\ndisputed,{tmp_path}/old/disputed.tif\n")

    def described():
        return connect(folder).get("api/slide?slide=disputed").json()

    assert "give review --slides" in described()["trouble"]
    with serving(folder, "--slides", folder) as (_, address):
        url = httpx.URL(address, path="/api/slide").copy_add_param("slide", "disputed")
        assert httpx.get(url, trust_env=False).json()["has_pixels"]
    (folder / "disputed.tif").rename(tmp_path / "disputed.tif")
    assert described()["has_pixels"]
