"""Shared utilities: base classes, validation, groups, hashing, file writing and type aliases."""
