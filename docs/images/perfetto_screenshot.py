"""Makes perfetto.png: `graphlabel open` on the sample trace, in a local copy of the Perfetto UI.

Run it from the top of a checkout, with the test dependencies installed:

    python -m docs.images.perfetto_screenshot
"""

from pathlib import Path

from tests.annotate.browser import chromium, local_ui, query_ui, viewer, wait_for_trace
from tests.annotate.serving import serving
from tests.support import ROOT

SHOW = """async ({start, end}) => {
  const {workspace} = app.trace;
  for (const group of workspace.children)
    group.flatTracks.some(track => track.name.startsWith('stream')) ? group.expand() : group.collapse();
  app.trace.scrollTo({time: {start: BigInt(start), end: BigInt(end), viewPercentage: 0.96}});
  await waitForPerfettoIdle();
}"""


def main() -> None:
    with (
        local_ui() as ui,
        serving(ROOT / "samples/decode_step.json.gz", "--ui", viewer(ui)) as served,
        chromium(ui, served.origin, width=1500, height=900) as browser,
    ):
        browser.add_init_script("localStorage.setItem('cookieAck', 'true')")
        page = browser.new_page()
        page.goto(served.url)
        frame = page.frames[1]
        wait_for_trace(frame)
        frame.evaluate("() => app.sidebar.toggleVisibility()")
        layer = "select ts, dur from slice where name = 'layers.1' order by ts limit 1 offset 1"
        (span,) = query_ui(frame, layer)
        start, end = span["ts"] - span["dur"] // 4, span["ts"] + span["dur"] * 5 // 4
        frame.evaluate(SHOW, {"start": str(start), "end": str(end)})
        page.wait_for_timeout(1500)
        page.screenshot(
            path=Path(__file__).with_name("perfetto.png"), clip={"x": 0, "y": 0, "width": 1500, "height": 455}
        )


if __name__ == "__main__":
    main()
