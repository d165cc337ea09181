"""The derived E-step: a plan for q that the fit runs and `e_step` prints.

The latents are split into blocks. Within a block, a node whose terms in the log joint match a
family's statistics is integrated out in closed form, and the rest is enumerated or integrated
numerically. A block that allows neither gets a Gaussian q.
"""
