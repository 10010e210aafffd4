"""A table: finding its header and rows, casting its columns, and writing one."""
