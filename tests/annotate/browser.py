"""Headless Chromium that reaches only what a test allows, and a local copy of the Perfetto UI to point it at."""

import contextlib
import functools
import http.server
import shutil
import threading

import pytest

from tests.annotate.engine import ui_folder

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Left alone, the UI loads scripts from Google and probes port 9001. This keeps it to its own port.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:"
_QUERY = """async sql => {
  const result = await app.trace.engine.query(sql), columns = result.columns(), rows = [];
  for (const row = result.iter({}); row.valid(); row.next())
    rows.push(Object.fromEntries(columns.map(name => [name, row.get(name)])));
  return rows;
}"""
_DIALOG = ".pf-modal-dialog, .modal-dialog"


@contextlib.contextmanager
def chromium(*allowed, width=1600, height=900, **options):
    """Yields a Playwright context that aborts every request but those for files and for URLs under `allowed`."""
    playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright: pip install playwright")
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("needs Chromium: apt-get install chromium fonts-dejavu-core")
    prefixes = ("file:", *(url.rstrip("/") + "/" for url in allowed))
    with (
        playwright.sync_playwright() as driver,
        contextlib.closing(driver.chromium.launch(executable_path=executable, args=_FLAGS)) as browser,
    ):
        context = browser.new_context(viewport={"width": width, "height": height}, service_workers="block", **options)
        context.route(lambda url: not url.startswith(prefixes), lambda route: route.abort())
        yield context


class _Handler(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Content-Security-Policy", _POLICY)
        super().end_headers()

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def local_ui():
    """Serves the UI on loopback, and yields its origin."""
    handler = functools.partial(_Handler, directory=ui_folder())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def viewer(origin):
    """The UI's address with analytics off. On any other route, this build would look for a trace of its own."""
    return origin + "/?testing=1#!/viewer"


def wait_for_trace(page, timeout=180_000):
    """`page` is a page or frame that shows the UI. A trace that it refuses raises RuntimeError."""
    loaded = f"() => (window.app?.trace && !app.isLoadingTrace) || document.querySelector('{_DIALOG}')"
    page.wait_for_function(loaded, timeout=timeout, polling=100)
    if not page.evaluate("() => !!window.app?.trace"):
        raise RuntimeError(page.locator(_DIALOG).inner_text())


def query_ui(page, sql):
    return page.evaluate(_QUERY, sql)
