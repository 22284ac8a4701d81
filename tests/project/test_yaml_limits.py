import pytest

from trainshed.common.errors import InputError
from trainshed.project.loader import load_project

HEADER = "name: p\ndata: t.csv\nlabel: y\n"


def build_alias_chain(template):
    lines = (f"x{i}: &a{i} {template % ','.join([f'*a{i - 1}'] * 9)}" for i in range(1, 12))
    return "\n".join(["x0: &a0 {k: v}", *lines, ""])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (build_alias_chain("[%s]") + "? *a11\n: 1", "aliases expand"),
        (build_alias_chain("{<<: [%s]}"), "aliases expand"),
        (f"ignore: [&a {'x' * 100_000}{', *a' * 100}]", "aliases expand"),
        ("regroup: &r {a: *r}", "contains itself"),
        ("ignore: " + "[" * 600 + "]" * 600, "levels deep"),
    ],
    ids=["key", "merge", "long scalar", "cycle", "depth"],
)
def test_unbounded_expansion_is_rejected(content, expected, tmp_path):
    (tmp_path / "p.yaml").write_text(HEADER + content)
    with pytest.raises(InputError, match=expected):
        load_project(tmp_path / "p.yaml")


def test_ordinary_aliases_are_expanded(tmp_path):
    candidates = "candidates: [&a {recipe: mlp, epochs: 3}, {<<: *a, name: other, seed: 2}]"
    (tmp_path / "p.yaml").write_text(HEADER + candidates)
    assert [item.epochs for item in load_project(tmp_path / "p.yaml").candidates] == [3, 3]
