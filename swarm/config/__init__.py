"""Building blocks of scenario files: validated models, units, plug-ins, errors and input file readers."""
