"""Commands and files that nobody tuned for: their shapes, types, layouts and axes come from `--seed`."""

from suite import drawn_commands, drawn_exports, drawn_files
from suite.bench import Case

CASES = [
    Case("drawn-commands", drawn_commands.measure, 300),
    Case("drawn-files", drawn_files.measure, 300),
    Case("drawn-exports", drawn_exports.measure, 300),
]
