"""Duplicate images: detection, grouping, and matching with a model's training images.

An exact duplicate has equal pixels. A near-duplicate is a resized, recompressed, flipped,
right-angle rotated or brightened version. Two representations of an image are compared:

- Its *signature* is the digest of its pixels and its *sketch*, a small matrix of DCT
  coefficients. Signatures are kept in memory and in the cache, never in a model.
- Its *fingerprint* is 48 one-way bytes: two truncated digests and a perceptual hash of the
  sketch. A fitted model stores the fingerprints of its training images.

`inspection` decodes images to signatures, and `perceptual_hash` detects near-duplicates by their
sketches. `grouping` groups the duplicates of a data set, so that no split separates them.
`fingerprint_recorder` computes fingerprints during `fit`, and `fingerprints` matches the
signatures of new images with them.
"""
