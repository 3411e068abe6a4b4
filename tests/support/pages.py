"""The checkout, and the code in its Markdown pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python_blocks(page):
    """The first line's number and the text of each fenced Python block."""
    text = page.read_text()
    blocks = re.finditer(r"^```python\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE)
    return [(text.count("\n", 0, block.start(1)) + 1, block[1]) for block in blocks]
