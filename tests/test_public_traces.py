"""The list of public traces, and its fetcher against a server on loopback."""

import functools
import gzip
import hashlib
import http.server
import threading

import pytest

from tests.public_traces import TRACES, checksum, fetch
from tests.support import shared


def test_the_list_has_the_checksums_of_the_traces_that_the_tests_read():
    wrong = [t["file"] for t in TRACES if checksum(shared(t["file"]).read_bytes(), t["file"]) != t["sha256"]]
    assert wrong == []


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The address of a server, and the folder that it serves for commit `abc` of `owner/name`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (commit := tmp_path / "site/owner/name/raw/abc").mkdir(parents=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", commit
        server.shutdown()


def test_only_files_with_the_right_checksum_are_kept(tmp_path, site):
    address, commit = site
    text = b'{"name": "/home/user/train.py"}'

    def listed(name, path, **fields):
        source = {"repository": "owner/name", "commit": "abc", "path": path, "sha256": hashlib.sha256(text).hexdigest()}
        return {"file": f"traces/{name}.json.gz", "by_hand": "", "events": ""} | source | fields

    (commit / "plain.json").write_bytes(text.replace(b"user", b"someone"))
    (commit / "packed.json.gz").write_bytes(gzip.compress(text))
    (commit / "changed.json").write_bytes(b"{}")
    traces = [
        listed("changed", "changed.json"),
        listed("gone", "gone.json"),
        listed("plain", "plain.json", events="1", time_ns="2", busy_ns="3"),
        listed("packed", "packed.json.gz"),
        listed("derived", "plain.json", by_hand="Unpacked"),
    ]
    changed, gone = fetch(traces, tmp_path / "shared", address)
    assert "another checksum" in changed and "404" in gone
    kept = {path.name: path.read_bytes() for path in (tmp_path / "shared/traces").iterdir()}
    assert kept.pop("totals.tsv") == b"file\tevents\ttime_ns\tbusy_ns\nplain.json.gz\t1\t2\t3\n"
    assert {name: gzip.decompress(data) for name, data in kept.items()} == {
        "plain.json.gz": text,
        "packed.json.gz": text,
    }

    (commit / "plain.json").unlink()
    assert fetch(traces[2:], tmp_path / "shared", address) == []  # what is there is not fetched again
