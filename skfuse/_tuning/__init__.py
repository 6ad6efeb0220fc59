"""Fine-tuning of pretrained networks under one linear head.

`classifier` defines the estimator, `backend` memoizes a training run, and `training` defines the
network, the loss and the learning rates.
"""
