"""Maps, bases and quadrature rules as the fields of a saved file, which docs/reference/file_format.md specifies.

The fields describe the mathematics, and not how it was chosen or which class holds it. Their vocabulary is kept here,
apart from those classes, so that the classes can change while it stays.
"""
