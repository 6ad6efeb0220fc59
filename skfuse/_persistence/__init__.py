"""Saving and loading of fitted models, without pickle.

`save` encodes a model as JSON nodes and arrays (encoder.py), after redaction.py and stored_state.py
have selected what to store. `load` checks each name in the nodes against allowlist.py before it
decodes them (decoder.py) and upgrades the state of earlier releases (migrations.py).
"""
