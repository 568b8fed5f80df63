"""The user interface: options, argument parsing, logging, tables, HTML and the plot style."""
