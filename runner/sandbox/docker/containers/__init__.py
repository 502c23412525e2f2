"""One running container: its commands, files, ports and snapshots."""
