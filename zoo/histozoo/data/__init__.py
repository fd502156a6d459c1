"""Images, sample tables and splits."""
