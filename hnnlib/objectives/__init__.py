"""The baselines, such as cross-entropy, LDAM and ProtoNet. `registry` lists them by name.

Each is an `Objective`, which gives batches and a loss to the one training loop. Start with `base`.
"""
