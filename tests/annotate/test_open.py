"""`graphlabel open`, against a local copy of the real Perfetto UI."""

import http.client
import signal
import socket
import sys
from urllib.parse import urlsplit

import pytest

from tests.annotate.browser import chromium, local_ui, query_ui, viewer, wait_for_trace
from tests.annotate.outputs import annotated
from tests.annotate.serving import serving
from tests.support import cpu, gpu, launch, run, write_trace

#: For tests that start no browser.
UI = ("--ui", "http://127.0.0.1/")


@pytest.fixture
def trace(tmp_path):
    events = [cpu("attention", 10, 50), launch(1, 20), gpu("gemm", 1, 100, 10)]
    return write_trace(tmp_path / '<b>"$x.json', events, simulated="Made up for a test.")


def get(served, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", served.port)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    return response.status, dict(response.headers), response.read()


def test_the_ui_shows_a_labelled_kernel(trace):
    with local_ui() as ui, serving(trace, "--ui", viewer(ui)) as served, chromium(ui, served.origin) as browser:
        page = browser.new_page()
        referrers = []
        page.on(
            "request", lambda request: request.url.startswith(ui) and referrers.append(request.headers.get("referer"))
        )
        page.goto(served.url)
        wait_for_trace(frame := page.frames[1])
        kernels = "select name, extract_arg(arg_set_id, 'debug.label') label from slice where category = 'kernel'"
        assert query_ui(frame, kernels) == [{"name": "gemm", "label": "attention"}]
        tracks = frame.evaluate("() => app.trace.workspace.flatTracks.map(track => track.name)")
        assert {"stream 7", "stream 7 labels (simulated)"} <= set(tracks)
        assert page.title() == trace.name
        assert page.inner_text("#status") == "Made up for a test." and page.is_visible("#status")
        assert referrers and not any(served.origin in (referrer or "") for referrer in referrers)

        with browser.expect_page() as opened:
            page.evaluate("() => document.querySelector('button').click()")
        wait_for_trace(opened.value)
        assert query_ui(opened.value, kernels) == [{"name": "gemm", "label": "attention"}]


def test_it_serves_that_trace_and_nothing_else(trace, tmp_path):
    with serving(trace, *UI) as served:
        path = urlsplit(served.url).path
        assert len(path) > 32
        assert f"ssh -N -L {served.port}:127.0.0.1:{served.port} " in served.printed
        status, headers, body = get(served, path + "trace")
        assert (status, body) == (200, annotated(trace, tmp_path, [".pftrace"])[0].read_bytes())
        assert "Access-Control-Allow-Origin" not in headers
        assert get(served, path, Host="localhost:1234")[0] == 200
        for other in ("/", "/trace", path[:-2] + "/trace", path + "annotated.pftrace", path + "../trace", "/%ff/"):
            assert get(served, other)[0] == 404, other
        assert get(served, path + "trace", Host="example.test")[0] == 404


def test_it_listens_on_loopback_under_a_new_secret_each_time(trace):
    from cli.viewer import TraceServer

    with TraceServer(str(trace), UI[1], 0) as one, TraceServer(str(trace), UI[1], 0) as two:
        assert one.socket.getsockname()[0] == "127.0.0.1"
        assert urlsplit(one.url).path != urlsplit(two.url).path


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 143)])
def test_it_stops_cleanly(trace, tmp_path, number, status):
    (temporary := tmp_path / "temporary").mkdir()
    with serving(trace, *UI, env={"TMPDIR": str(temporary)}) as served:
        assert list(temporary.iterdir())
        served.process.send_signal(number)
        assert served.process.communicate() == ("", "")
    assert served.process.returncode == status and not list(temporary.iterdir())


def test_it_starts_the_browser_on_the_port_that_was_asked_for(trace, tmp_path):
    (browser := tmp_path / "browser").write_text(f"#!{sys.executable}\nimport sys\nprint('browser', sys.argv[1])\n")
    browser.chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run("open", trace, *UI, "--no-browser", "--port", port)
        assert done.returncode == 2 and f"port {port}: cannot be used" in done.stderr
    with serving(trace, *UI, "--port", port, browser=True, env={"BROWSER": str(browser)}) as served:
        assert served.port == port
        assert served.process.stdout.readline() == f"browser {served.url}\n"


def test_a_ui_that_is_no_web_address_is_refused(trace):
    done = run("open", trace, "--no-browser", "--ui", "javascript:alert(1)")
    assert done.returncode == 2 and "is no http or https address" in done.stderr
