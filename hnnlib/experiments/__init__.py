"""The code behind `hnnlib.run`, `run_grid`, `dry_run` and `load`.

Start with `runner`. A run passes through `planning`, which checks its settings, `training` and
`diagnostics`, and `store` keeps its results. `executors` trains many runs, and `check` tests a
device.
"""
