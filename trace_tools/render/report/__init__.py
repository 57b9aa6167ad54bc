"""Reports: one HTML page that holds its data, style and script, and may load nothing.

Python works out every figure and sentence, with the code that the terminal uses. The scripts in `assets` draw them.
"""

from trace_tools.render.report.comparison import diff_page
from trace_tools.render.report.summary import report_page

__all__ = ["diff_page", "report_page"]
