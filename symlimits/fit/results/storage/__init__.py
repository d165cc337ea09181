"""A fit and its network in one file, which loads without running any code from it.

Every later release must open every earlier format. Its words may be added to, but never renamed or redefined.
"""

from .fits import read, write
