"""Nodes, the graph that they form, and its factors."""

from .arguments import Conditional
from .factors import Case, Factor
from .labels import Data
from .nodes import Node, chain, latent, observed
from .priors import param
from .probes import sized
from .structure import Graph, look_up
