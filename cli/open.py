"""`graphlabel open`."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import click

from .annotate import annotating_options, write_with_progress
from .options import CommandWithHeadings

# Perfetto's documentation gives 2 GB as a tab's usual memory, and says that protobuf grows up to fourfold in it.
_LARGE = 500 << 20


@click.command("open", cls=CommandWithHeadings)
@click.argument("trace")
@annotating_options
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port to serve on. By default, a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--ui", default="https://ui.perfetto.dev", show_default=True, metavar="URL", help="The Perfetto to use.")
def open_(trace: str, port: int, no_browser: bool, ui: str, **options: Any) -> None:
    """Annotate a trace and show it in the Perfetto UI.

    The trace is served to your browser from 127.0.0.1, under a secret address, until you press Ctrl-C.
    """
    import socket
    import tempfile
    import threading
    import webbrowser

    from .viewer import HOST, TraceServer

    options |= {"auto": options["auto"] is not False, "force": False}
    with (
        tempfile.TemporaryDirectory(prefix="graphlabel-") as folder,
        TraceServer(os.path.join(folder, "annotated.pftrace"), ui, port) as server,
    ):
        server.describe(os.path.basename(trace), write_with_progress(trace, server.trace, options).note)
        if (size := os.path.getsize(server.trace)) > _LARGE:
            click.echo(f"At {size >> 20:,} MB, this may be too much for a browser: try --replays or --steps.", err=True)
        with contextlib.suppress(KeyboardInterrupt):
            click.echo(f"Open {server.url}")
            click.echo("If your browser is on another machine, first run there:")
            click.echo(f"  ssh -N -L {server.port}:{HOST}:{server.port} {socket.gethostname()}")
            click.echo("Press Ctrl-C to stop.")
            if not no_browser:  # the call may last as long as the browser
                threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
            server.serve_forever()
