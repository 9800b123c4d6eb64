format: jb-book
root: index
parts:
  - caption: Notebooks
    chapters:
      - file: train
      # - file: cifar100  # Switch on once its runs are in data/results: see _recorded_runs.yml.
  - caption: Manual
    chapters:
      - file: manual/your-data
      - file: manual/settings
      - file: manual/diagnostics
      - file: manual/api
      - file: manual/architecture
      - file: references
