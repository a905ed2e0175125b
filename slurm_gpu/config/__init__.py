"""Every setting, declared once with its default and help: one module for each section of the file."""
