"""Published rivals, to compare the defaults with."""

from tightrope.convex.methods.mahdavi import Mahdavi as Mahdavi
from tightrope.convex.methods.qiu import Qiu as Qiu
from tightrope.convex.methods.yu_neely import YuNeely as YuNeely
from tightrope.convex.methods.yu_neely_wei import YuNeelyWei as YuNeelyWei
