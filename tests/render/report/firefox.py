"""Debian's Firefox, driven through its own Marionette protocol on loopback.

Playwright drives only a Firefox that it has built itself. `Tab` has the few methods of its `Page` that the tests of
both browsers use.
"""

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
    "general.smoothScroll": False,
}
#: WebDriver's codes for keys.
_KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue007",
    "Control": "\ue009",
    "Escape": "\ue00c",
    "End": "\ue010",
    "Home": "\ue011",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}


class Tab:
    def __init__(self, send):
        self._send = send
        self.mouse = self.keyboard = self

    def goto(self, url):
        self._send("Navigate", url=url)

    def reload(self):
        self._send("Refresh")

    def evaluate(self, function, argument=None):
        return self._send("ExecuteScript", script=f"return ({function})(arguments[0])", args=[argument])["value"]

    def set_viewport_size(self, size):
        """Firefox has a least width of about 500 pixels, which is still narrow to the style sheet."""
        self._send("SetWindowRect", width=size["width"], height=size["height"] + 90)

    def _act(self, kind, *actions):
        self._send("PerformActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def move(self, x, y, steps=1):
        self._act("pointer", {"type": "pointerMove", "x": round(x), "y": round(y), "duration": 20 * (steps - 1)})

    def down(self):
        self._act("pointer", {"type": "pointerDown", "button": 0})

    def up(self):
        self._act("pointer", {"type": "pointerUp", "button": 0})

    def click(self, x, y, click_count=1):
        # Without this, Firefox takes two clicks in quick succession for a double click.
        self._send("ReleaseActions")
        self.move(x, y)
        self._act("pointer", *[{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}] * click_count)

    def press(self, chord):
        keys = [_KEYS.get(key, key) for key in chord.split("+")]
        downs = ({"type": "keyDown", "value": key} for key in keys)
        self._act("key", *downs, *({"type": "keyUp", "value": key} for key in reversed(keys)))


@contextlib.contextmanager
def firefox(profile):
    """Yields a `Tab`."""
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
                    assert error is None, error
                    return result

                receive()  # its greeting
                send("NewSession")
                yield Tab(send)
        finally:
            process.terminate()
