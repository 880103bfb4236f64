"""Linux itself: system calls, /proc, and safe access to untrusted trees."""
