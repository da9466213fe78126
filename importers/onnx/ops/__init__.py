"""The definitions of ONNX's ops and of onnxruntime's. Importing a module registers its own."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
