"""The one EM program of a plan. A fit runs it, `show` prints it, and `emit` writes its source."""

from .program import EMProgram, program_for
from .statements import AscendGaussian, BlockUpdate, Let, SolveGaussian, SumOver, WeighStates
from .updates import update_of
