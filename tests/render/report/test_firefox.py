"""The page loads and draws in Debian's Firefox, which is driven through its own Marionette protocol on loopback."""

import contextlib
import json
import shutil
import socket
import subprocess
import time

import pytest

_PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
_WIDTHS = "return arguments[0].map((selector) => document.querySelector(selector).getBoundingClientRect().width)"


@contextlib.contextmanager
def firefox(profile):
    """Yields a function that sends a WebDriver command and returns its result."""
    if not (executable := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("needs Firefox: apt-get install firefox-esr")
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    with subprocess.Popen([executable, "--headless", "--marionette", "--no-remote", "--profile", profile]) as process:
        try:
            port, deadline = profile / "MarionetteActivePort", time.monotonic() + 120
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), timeout=120) as connection:
                stream = connection.makefile("rb")

                def receive():
                    return json.loads(stream.read(int(b"".join(iter(lambda: stream.read(1), b":")))))

                def send(command, **parameters):
                    message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
                    connection.sendall(b"%d:%s" % (len(message), message))
                    *_, error, result = receive()
                    assert error is None
                    return result

                receive()  # its greeting
                yield send
        finally:
            process.terminate()


def test_firefox_draws_it(real, tmp_path):
    parts = [".bar span", "#steps .frame", "#flame .frame", "#tree-rows .row", "#roofline circle"]
    with firefox(tmp_path) as send:
        send("NewSession", timeouts={"implicit": 60_000})
        send("Navigate", url=real("sglang")[0].as_uri())
        send("FindElement", using="css selector", value=parts[-1])
        assert min(send("ExecuteScript", script=_WIDTHS, args=[parts])["value"]) > 0
