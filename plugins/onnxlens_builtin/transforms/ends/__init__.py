"""Fitting a model's two ends to the program around it."""

from onnxlens_builtin.transforms.ends.extract import EXTRACT
from onnxlens_builtin.transforms.ends.interface import INTERFACE
from onnxlens_builtin.transforms.ends.postprocessing import ADD_POSTPROCESSING
from onnxlens_builtin.transforms.ends.preprocessing import ADD_PREPROCESSING

TRANSFORMS = [ADD_POSTPROCESSING, ADD_PREPROCESSING, EXTRACT, INTERFACE]
