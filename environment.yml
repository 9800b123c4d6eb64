# conda env create -f environment.yml, from the root of a clone.
name: hnnlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu>=2.6  # pytorch-gpu on a machine with CUDA
  - torchvision>=0.21
  - numpy>=1.26
  - scipy>=1.13
  - scikit-learn>=1.4
  - pandas>=2.2
  - matplotlib-base>=3.10
  - seaborn>=0.13
  - pillow>=10.3
  - ipykernel>=6.29
  - pip
  - pip:
      - -e .[book]
