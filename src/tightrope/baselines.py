"""Published rivals, to compare the defaults with."""

from tightrope.bandit.policies.beyond import BeyondPrimalDual as BeyondPrimalDual
from tightrope.bandit.policies.dual_descent import DualDescent as DualDescent
from tightrope.bandit.policies.lagrange import LagrangeCBwLC as LagrangeCBwLC
from tightrope.bandit.policies.loe2d import LOE2D as LOE2D
from tightrope.convex.methods.mahdavi import Mahdavi as Mahdavi
from tightrope.convex.methods.qiu import Qiu as Qiu
from tightrope.convex.methods.yu_neely import YuNeely as YuNeely
from tightrope.convex.methods.yu_neely_wei import YuNeelyWei as YuNeelyWei
