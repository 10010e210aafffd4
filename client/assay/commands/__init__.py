"""One module per command, listed in `assay.cli.COMMANDS`, and what they share."""
