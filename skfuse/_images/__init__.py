"""Image input: validation, lazy references and decoding.

`references.as_refs` converts every `X` to a list of `ImageRef`. Opening one gives a
`DecodedImage`, which decodes plain JPEGs with OpenCV and passes other sources to `decoding`.
"""
