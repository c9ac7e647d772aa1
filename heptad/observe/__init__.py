"""What operators see of runs. Nearly all of it is worked out from journals by the archiver, at no cost to a run."""
