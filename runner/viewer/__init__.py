"""`runner view`: pages drawn on the server from the files on disk, and nothing else."""
