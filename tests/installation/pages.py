"""Reading a manual page as a user follows it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.M | re.S)


def steps(page):
    """In order: (path, text) for each file to write, and (None, text) for shell commands."""
    for language, path, text in BLOCK.findall((ROOT / page).read_text()):
        if path or language == "sh":
            yield path or None, text


def script(page):
    """The whole page as one shell script, which stops at the first failure."""
    parts = (
        f"cat > {path} <<'END_OF_FILE'\n{text}END_OF_FILE\n" if path else text
        for path, text in steps(page)
    )
    return "set -e\n" + "".join(parts)
