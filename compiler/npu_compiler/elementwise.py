"""The elementwise ops of the core, which the frontend leaves and the backend lowers.

An op that is one vector instruction needs only its row here.
"""

INSTRUCTION_OF = {
    "stablehlo.abs": "vabs",
    "stablehlo.add": "vadd",
    "stablehlo.and": "vand",
    "stablehlo.atan2": "vatan2",
    "stablehlo.cbrt": "vcbrt",
    "stablehlo.convert": "vconvert",
    "stablehlo.cosine": "vcos",
    "stablehlo.count_leading_zeros": "vclz",
    "stablehlo.divide": "vdiv",
    "stablehlo.exp2": "vexp2",
    "stablehlo.exponential": "vexp",
    "stablehlo.exponential_minus_one": "vexpm1",
    "stablehlo.floor": "vfloor",
    "stablehlo.fma": "vfma",
    "stablehlo.log": "vlog",
    "stablehlo.log2": "vlog2",
    "stablehlo.log_plus_one": "vlog1p",
    "stablehlo.logistic": "vlogistic",
    "stablehlo.maximum": "vmax",
    "stablehlo.minimum": "vmin",
    "stablehlo.multiply": "vmul",
    "stablehlo.negate": "vneg",
    "stablehlo.or": "vor",
    "stablehlo.popcnt": "vpopcnt",
    "stablehlo.power": "vpow",
    "stablehlo.remainder": "vrem",
    "stablehlo.round_nearest_even": "vround",
    "stablehlo.rsqrt": "vrsqrt",
    "stablehlo.select": "vselect",
    "stablehlo.shift_left": "vshl",
    "stablehlo.shift_right_arithmetic": "vsra",
    "stablehlo.shift_right_logical": "vshr",
    "stablehlo.sine": "vsin",
    "stablehlo.sqrt": "vsqrt",
    "stablehlo.subtract": "vsub",
    "stablehlo.tan": "vtan",
    "stablehlo.tanh": "vtanh",
    "stablehlo.xor": "vxor",
    "chlo.erf": "verf",
}
# Each of these takes a choice of instructions, or two of them. This gives one, to stand for all.
COMPOSED_OF = {"stablehlo.clamp": "vmin", "stablehlo.compare": "vlt", "stablehlo.not": "vxor"}
ELEMENTWISE = frozenset([*INSTRUCTION_OF, *COMPOSED_OF])
