"""The program `edge-export`. Its main form has no subcommand, which a click group would demand."""

import sys

from edge_export.cli.export import export
from edge_export.cli.triton import triton


def main() -> None:
    if sys.argv[1:2] == ["triton"]:
        triton(sys.argv[2:], prog_name="edge-export triton")
    else:
        export(prog_name="edge-export")
