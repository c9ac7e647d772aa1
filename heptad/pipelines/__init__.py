"""Work that runs as a job: load tests and replays."""
