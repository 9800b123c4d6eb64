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
      - file: geometry
  - caption: Check the papers' claims
    chapters:
      - file: evidence
      - file: map
      - file: full_scale
      - file: causes
      - file: plain_head
      - file: from_scratch
      - file: hierarchies
      - file: clipping
      - file: classification
      - file: sharpness
      - file: long_tail
      - file: noisy_labels
      - file: few_shot
      - file: sensitivity
      - file: speed
      - file: curvature
      - file: theory
      - file: differences
  - caption: Check our learner
    chapters:
      - file: estimators
      - file: sweep
      - file: ablation
      - file: beyond
      - file: defaults
  - caption: Use it
    chapters:
      - file: train
      - file: cifar100
      - file: manual/your-data
      - file: manual/images
      - file: manual/report
      - file: manual/your-model
      - file: manual/trainers
      - file: manual/learner
      - file: manual/saved-models
      - file: manual/chapters
      - file: manual/baselines
      - file: manual/few-shot
      - file: manual/diagnostics
      - file: manual/gpu
      - file: manual/machines
      - file: manual/paper-profile
  - caption: Reference
    chapters:
      - file: manual/settings
      - file: manual/api
      - file: manual/formats
      - file: manual/architecture
      - file: status
      - file: references
