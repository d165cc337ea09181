"""One lowering from expressions to array code serves the fit and the export."""

from .compiled import Compiled, Values, compiled, evaluate
from .export import Output, Program, to_mpmath, to_numpy, to_source
from .fit_lowerer import COUNT, WEIGHTS
from .lowerer import Lowerer, Value
from .statistics import Statistic, in_statistics, moment, statistics_in
