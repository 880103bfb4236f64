"""From bytes to documents and validated records."""
