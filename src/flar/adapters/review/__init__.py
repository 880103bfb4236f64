"""Files that programs on the host obey unasked: protected at launch, and reviewed at exit."""
