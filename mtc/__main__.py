"""`python -m mtc` is the `mtc` command."""

from mtc.cli import main

main(prog_name="mtc")
