"""Reports: one HTML page that holds its data, style and script, and may load nothing.

Python works out every figure and sentence, with the code that the terminal uses. The scripts in `assets` draw them.
"""

from .comparison import diff_page
from .summary import report_page

__all__ = ["diff_page", "report_page"]
