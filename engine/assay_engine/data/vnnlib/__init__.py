"""VNN-LIB 1.0, the format of VNN-COMP's properties.

The `vnnlib` package is not used: since its 1.0 it reads only VNN-LIB 2.0, and earlier releases give no line
numbers.
"""
