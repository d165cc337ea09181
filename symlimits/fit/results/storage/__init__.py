"""A fit and its network in one file, which loads without running any code from it.

A release opens every earlier format. Words may be added, but never renamed or redefined.
"""

from .archive import FilePath
from .declaration import with_named_sizes
from .fits import read, write
