"""Data sets: how they are loaded, split and turned into batches.

Every data set becomes a `data.Data`. `sources` lists the built-in ones, `torchvision_sets` and
`hugging_face` load those of other libraries, and the package `user` reads a user's own files and
arrays. `splits`, `tail_and_noise`, `few_shot` and `features` each turn one `Data` into another.
`batches` then draws the batches of an epoch.
"""
