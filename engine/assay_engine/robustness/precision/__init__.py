"""What the file's own arithmetic takes from a certificate."""
