"""Built-in models, and verified rewrites that speed up any model."""
