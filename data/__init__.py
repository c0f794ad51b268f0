"""Sample circuits and recorded measurements. Read them with importlib.resources."""
