"""One reader for each label format. Each turns its files into `Labels`, and opens no picture."""
