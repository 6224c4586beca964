"""A learned optimizer for Gaussian splatting."""
