"""What flar keeps on disk: stores and run records."""
