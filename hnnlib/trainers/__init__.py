"""SAM and the curvature learner under Lightning, and under Hugging Face's `Trainer`.

Import `hnnlib.trainers.lightning` or `hnnlib.trainers.huggingface`. Each needs its own library.
"""
