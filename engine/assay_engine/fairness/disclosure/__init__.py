"""What a report withholds unless `--show-rows` is given, so that it holds no one person's values."""
