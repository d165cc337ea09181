"""The EM program for people: in named arrays, with explicit sums and every mean written out.

An appendix prints this listing, and an exported module is its source.
"""

from .listing import Listing
from .statements import BEFORE, Call, Define, Named, Statement
from .workspace import Part, Workspace
