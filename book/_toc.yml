format: jb-book
root: index
parts:
  - caption: Learn the method
    chapters:
      - file: ball
      - file: vanishing_gradients
      - file: sam
      - file: hypergradient
      - file: whole_method
      - file: what_curvature_does
  - caption: The papers, item by item
    chapters:
      - file: classification
      - file: sharpness
      - file: long_tail
      - file: noisy_labels
      - file: few_shot
      - file: curvature
      - file: sensitivity
      - file: speed
      - file: clipping
      - file: theory
      - file: differences
  - caption: Beyond the papers
    chapters:
      - file: causes
      - file: sweep
      - file: hierarchies
  - caption: Use it
    chapters:
      - file: manual/chapters
      - file: train
      - file: manual/data-sets
      - file: manual/your-data
      - file: manual/images
      - file: manual/report
      - file: manual/your-model
      - file: manual/trainers
      - file: manual/learner
      - file: manual/saved-models
      - file: manual/baselines
      - file: manual/few-shot
      - file: manual/diagnostics
      - file: manual/gpu
      - file: manual/machines
      - file: manual/paper-profile
  - caption: Reference
    chapters:
      - file: evidence
      - file: manual/settings
      - file: manual/api
      - file: manual/formats
      - file: manual/architecture
      - file: references
