"""What `doctor` found."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from langgraph_aerospike.cli.output import console, safe_lines
from langgraph_aerospike.locations import Finding

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def findings(found: Sequence[Finding]) -> None:
    table = Table(box=None, pad_edge=False, show_header=False)
    for finding in found:
        detail = safe_lines("\n".join(filter(None, [finding.detail, finding.cure])))
        table.add_row(Text(finding.status, _COLOURS[finding.status]), finding.check, detail)
    console().print(table)
