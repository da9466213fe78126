"""Why a model is not imported."""


class ModelError(Exception):
    """The model, or a size that it is given, is at fault. The message says what can help."""


class UnsupportedError(ModelError):
    """An op has a form that has no definition here. The message is that form."""


class ShapeError(ModelError):
    """An op cannot take operands of these sizes."""


class ImportTimeoutError(Exception):
    """An importer, or a model's own runtime, ran out of time."""
