"""The command-line interface.

`parser.py` defines the commands. Each has a handler, such as `train.run_train`, that takes the
parsed arguments and returns the exit status.
"""
