"""Writes the Python in the tests' scripts out as files, so that ruff can check it: heredocs.py FOLDER.

Python is a here-document that ends in PY, or the quoted argument of `"$PYTHON" -c`. Each piece keeps its script's
line numbers. Python that is given in another way would go unchecked, and is an error.
"""

import ast
import errno
import functools
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

TESTS = Path(__file__).resolve().parent
LANGUAGES = ("PY", "CTL", "CU", "SH", "TEXT")
HEREDOC = re.compile(
    r"^(?P<command>.*)(?<!<)<<-?(?P<quote>['\"]?)(?P<language>[A-Za-z_]\w*)(?P=quote).*\n"
    r"(?P<body>(?:.*\n)*?)\s*(?P=language)$",
    re.MULTILINE,
)
ONE_LINE = re.compile(r"\$PYTHON\" -c '(?P<body>[^']*)'")
UNCHECKED = re.compile(r"\bpy\b(?<!\.py)[^\n|;&<]*(<<<|< <\(|<<(?!'PY'))|\| *py\b|\$PYTHON\" -c [^']")
STAR_IMPORT = re.compile(r"^from (\w+) import \*$", re.MULTILINE)
RULES = """extend = "{root}/.ruff.toml"

[lint]
extend-ignore = [
    # A test is a few lines inside a script: it has no annotations, and imports on one line, where it needs to.
    "ANN", "E401", "E402", "I001",
    # A test's closures are called before its loop goes on.
    "B023",
]

[lint.extend-per-file-ignores]
"one_line_*.py" = ["E702", "W292"]
"""


def bound_by(statements: list[ast.stmt]) -> Iterator[str]:
    """The names that a module's statements define."""
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from (alias.asname or alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.Assign):
            names = (name for target in node.targets for name in ast.walk(target))
            yield from (name.id for name in names if isinstance(name, ast.Name))


@functools.cache
def exported_by(module: str) -> set[str]:
    statements = ast.parse((TESTS / "support" / f"{module}.py").read_text()).body
    for node in statements:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return set(ast.literal_eval(node.value))
    return set(bound_by(statements))


def define(names: set[str]) -> str:
    return " = ".join([*sorted(names), "None"])


def write_piece(script: str, piece: re.Match[str], stem: Path, first_line: str = "") -> None:
    line = script.count("\n", 0, piece.start("body"))
    # Behind a star import, ruff could call no name undefined.
    source = STAR_IMPORT.sub(lambda match: define(exported_by(match[1])), piece["body"])
    stem.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{stem}_{line + 1}.py").write_text(first_line + "\n" * line + source)


def write_out(path: Path, folder: Path) -> Iterator[str]:
    """Writes a script's Python into the folder, and yields a complaint for each piece that it cannot."""
    script = path.read_text()
    in_scope = exported_by("harness") | {name for name in dir(errno) if name.startswith("E")}

    def place(match: re.Match[str]) -> str:
        return f"{path}:{len(script[: match.start() + 1].splitlines())}"

    for match in HEREDOC.finditer(script):
        if match["language"] not in LANGUAGES:
            yield f"{place(match)}: a here-document ends in its language, one of {', '.join(LANGUAGES)}"
        elif match["language"] == "PY":
            is_bare = "$PYTHON" in match["command"]
            write_piece(script, match, folder / "line", "" if is_bare else define(in_scope))
    for match in ONE_LINE.finditer(script):
        write_piece(script, match, folder / "one_line")
    for match in UNCHECKED.finditer(script):
        yield f"{place(match)}: give Python as <<'PY', so that it can be checked"


def main(folder: Path) -> int:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / "ruff.toml").write_text(RULES.format(root=TESTS.parent))
    complaints = []
    for path in sorted([*TESTS.rglob("*.bats"), *TESTS.rglob("*.bash")]):
        complaints += write_out(path, folder / path.relative_to(TESTS))
    for complaint in complaints:
        print(complaint, file=sys.stderr)
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
