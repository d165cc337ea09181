"""The plan for q: which latents share a block, and what each block's distribution is.

`choice.py` is the one place that chooses. Within a block, a node whose terms in the log joint match
a family's statistics is integrated out in closed form, and the rest is enumerated or integrated
numerically. A block that allows neither gets a Gaussian q.
"""
