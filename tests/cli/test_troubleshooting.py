import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_troubleshooting_page_quotes_real_messages():
    files = [
        file
        for source_root in ("src", "training_images")
        for file in (ROOT / source_root).rglob("*.py")
    ]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    texts = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    quoted = re.findall(r"^\| `(.+?)`", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    assert len(quoted) > 10
    assert [part for item in quoted for part in item.split("…") if part not in texts] == []
