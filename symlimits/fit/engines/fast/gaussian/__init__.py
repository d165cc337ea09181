"""Fast forms for Gaussian latents."""
