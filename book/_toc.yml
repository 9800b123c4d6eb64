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
        title: Classification on balanced data
      - file: sharpness
      - file: long_tail
      - file: noisy_labels
      - file: few_shot
      - file: curvature
      - file: sensitivity
        title: Sensitivity to the method’s settings
      - file: speed
        title: What it costs in time and memory
      - file: clipping
        title: Clipping, and the poster’s claims
      - file: theory
      - file: differences
  - caption: Beyond the papers
    chapters:
      - file: causes
      - file: sweep
      - file: hierarchies
  - caption: Use it
    chapters:
      - file: manual/install
      - file: manual/reproducing
      - file: train
      - file: manual/report
      - file: manual/your-data
      - file: manual/images
      - file: manual/baselines
      - file: manual/diagnostics
      - file: manual/saved-models
      - file: manual/gpu
      - file: manual/your-model
      - file: manual/trainers
      - file: manual/learner
  - caption: Reference
    chapters:
      - file: evidence
      - file: manual/settings
      - file: manual/api
      - file: manual/architecture
      - file: references
