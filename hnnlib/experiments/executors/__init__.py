"""Many runs: in this process, on a pool or on Slurm, or only timed."""
