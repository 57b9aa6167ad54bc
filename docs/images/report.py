"""Makes report.png from the simulated sample. Run it from the checkout's root: python -m docs.images.report"""

import tempfile
from pathlib import Path

import graphlabel
from tests.annotate.browser import chromium


def main():
    with tempfile.TemporaryDirectory() as folder, chromium(width=1240, height=1440) as browser:
        report = Path(folder, "report.html")
        graphlabel.report("samples/decode_step.json.gz", report, auto=True)
        page = browser.new_page()
        page.goto(report.as_uri())
        page.wait_for_selector("#flame .frame")
        page.screenshot(path=Path(__file__).with_suffix(".png"))


if __name__ == "__main__":
    main()
