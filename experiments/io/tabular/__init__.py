"""Tables with named columns, in files or data frames. `reader.read_table` opens any.

Files are parsed by pyarrow, which is imported only then. Frames need only NumPy.
"""
