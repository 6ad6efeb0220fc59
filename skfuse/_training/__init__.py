"""The training loop that the segmenter and the fine-tuned classifier share.

`trainer.Trainer` takes batches from `data_loader.DeviceDataLoader`, gets their loss from a
`trainer.Task`, and updates the weights with `optimizer_step.OptimizerStep`.
"""
