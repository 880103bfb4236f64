"""Running a plan with bubblewrap."""
