# Pages that are train.ipynb with other parameters, shown from records in data/results.
# `make notebooks` writes <name>.ipynb for each of these that _toc.yml lists.
cifar100:
  title: A run on CIFAR-100
  parameters:
    dataset: cifar100
    backbone: convnet
    method: learned
    epochs: 10
    control: false
    diagnostics: hyperbolicity,embedding
