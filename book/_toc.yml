format: jb-book
root: index
parts:
  - caption: Notebooks
    chapters:
      - file: train
      # - file: cifar100  # Switch on once its runs are in data/results: see _recorded_runs.yml.
  - caption: The method
    chapters:
      - file: geometry
      - file: estimators
      - file: theory
      - file: differences
  - caption: Manual
    chapters:
      - file: manual/your-data
      - file: manual/your-model
      - file: manual/saved-models
      - file: manual/baselines
      - file: manual/few-shot
      - file: manual/diagnostics
      - file: manual/machines
      - file: manual/paper-profile
  - caption: Reference
    chapters:
      - file: manual/settings
      - file: manual/api
      - file: manual/formats
      - file: manual/architecture
      - file: references
