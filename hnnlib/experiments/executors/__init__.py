"""Train many runs, in this process, in worker processes or on Slurm, or estimate their time."""
