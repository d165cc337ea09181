"""Algorithms on many binary latents."""
