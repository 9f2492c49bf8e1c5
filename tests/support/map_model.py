"""Random expressions for `map`, against Python's integers and fractions and against NumPy.

One `map` computes a batch, with an expression for each row. SEED picks the expressions and the values, and
MAP_ROUNDS multiplies how many there are.
"""

import ctypes
import math
import operator
import os
import random
from fractions import Fraction
from statistics import NormalDist

import numpy as np
from harness import DEVICE, DTYPES, ctl, from_bf16, get, log, put, to_bf16

INTEGERS = ("bool", "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64")
FLOATS = {"f16": (11, 15), "bf16": (8, 127), "f32": (24, 127), "f64": (53, 1023)}  # digits, highest exponent
TYPES = (*INTEGERS, *FLOATS)
ROUNDS = int(os.environ.get("MAP_ROUNDS", "1"))
COLUMNS = 101
pick = random.Random(int(os.environ.get("SEED", "1")))


def limits(name):
    return (0, 1) if name == "bool" else (int(np.iinfo(DTYPES[name]).min), int(np.iinfo(DTYPES[name]).max))


def stored(value, name):
    """What a buffer of that type holds for an exact value: rounded once, with ties to even."""
    if value != value:  # noqa: PLR0124
        return value if name in FLOATS else 0
    if name == "bool":
        return int(value != 0)
    if name in INTEGERS:
        return round(min(max(value, limits(name)[0]), limits(name)[1]))
    if value in (0, math.inf, -math.inf):
        return float(value)
    digits, highest = FLOATS[name]
    size = abs(Fraction(value))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, 1 - highest) - digits + 1)
    size = round(size / step) * step
    return (math.inf if size >= 2 ** (highest + 1) else float(size)) * (1 if value > 0 else -1)


def near_tie():
    """A whole number on or beside the middle of two floats of some type."""
    digits = pick.choice(list(FLOATS.values()))[0]
    return ((2 * pick.getrandbits(digits - 1) + 2**digits + 1) << pick.randrange(55)) + pick.randint(-1, 1)


def some_value(name):
    if name in INTEGERS:
        low, high = limits(name)
        value = pick.choice((low, high, pick.randint(-3, 9), pick.randint(0, 140), pick.randint(low, high),
                             near_tie(), -near_tie(), 2 ** pick.randrange(65) + pick.randint(-1, 1)))  # fmt: skip
        return value if low <= value <= high else pick.randint(low, high)
    rare = pick.choice((0.0, math.inf, math.nan, 65519.999999, 2.0**31, 2.0**63, 2.0**64, 1e-40, 6e-8, 1e300))
    tie = math.ldexp(near_tie(), -pick.randrange(70))
    value = pick.choice((rare, tie, pick.random(), pick.uniform(0, 9), pick.randrange(600) / 2))
    return stored(value * pick.choice((1, 1, -1)), name)


def check(cases, columns, out):
    """`columns` has a type and values for each buffer. A case is a text, and a function of one column that
    gives the least and the greatest right value, or None if it has no opinion."""
    for name, (kind, values) in columns.items():
        rows = [values] * len(cases)
        put(name, to_bf16(rows) if kind == "bf16" else np.array(rows, DTYPES[kind]), type_name=kind)
    batch = "".join(f"@y=={row}?{text}:" for row, (text, _) in enumerate(cases[:-1])) + cases[-1][0]
    ctl(f"alloc o {out} {len(cases)},{COLUMNS}", f"map o = {batch}")
    results = (from_bf16(get("o")) if out == "bf16" else get("o")).tolist()
    types = {name: kind for name, (kind, _) in columns.items()}
    for (text, expect), row in zip(cases, results, strict=True):
        for x, got in enumerate(row):
            given = {name: values[x] for name, (_, values) in columns.items()} | {"@x": x}
            bounds = expect(given)
            if bounds is None or (out == "bool" and bounds[0] <= 0 <= bounds[1] and bounds[0] != bounds[1]):
                continue
            low, high = (stored(bound, out) for bound in bounds)
            right = low <= got <= high or (math.isnan(low) and math.isnan(got))
            assert right, (
                f"{text} as {out} gave {got}, not {low} to {high}, for {given} of {types}, in {batch}"
            )
    assert not log(), log()
    for name in (*columns, "o"):
        os.unlink(name)


def columns_of(kinds):
    return {
        name: (kind, [some_value(kind) for _ in range(COLUMNS)])
        for name, kind in zip("abc", kinds, strict=False)
    }


def quotient(a, b):
    return math.trunc(Fraction(a, b)) if b else 0


# Each has its precedence in C.
OPERATORS = {
    "*": (10, operator.mul), "/": (10, quotient), "%": (10, lambda a, b: a - b * quotient(a, b) if b else 0),
    "+": (9, operator.add), "-": (9, operator.sub),
    "<<": (8, lambda a, n: a << min(n, 255) if n >= 0 else 0), ">>": (8, lambda a, n: a >> min(n, 9999) if n >= 0 else -(a < 0)),
    "<": (7, operator.lt), "<=": (7, operator.le), ">": (7, operator.gt), ">=": (7, operator.ge),
    "==": (6, operator.eq), "!=": (6, operator.ne), "&": (5, operator.and_), "& ~": (5, lambda a, b: a & ~b), "^": (4, operator.xor), "|": (3, operator.or_),
    "&&": (2, lambda a, b: bool(a and b)), "||": (1, lambda a, b: bool(a or b)),
}  # fmt: skip
PREFIXES = {"-": operator.neg, "+": operator.pos, "!": operator.not_}
CALLS = {"abs": (1, abs), "min": (2, min), "max": (2, max), "clamp": (3, lambda a, b, c: min(max(a, b), c))}
LITERALS = (0, 1, 2, 3, 7, 31, 32, 64, 255, 100000, 2**31 - 1, 2**31, 2**32 + 1, 2**63 - 1, 2**64 - 1)
TIGHTEST = 11


def operand_levels(mark: str, level: int) -> list[int]:
    """Brackets go where C needs them, and around a comparison that Python would group otherwise."""
    if mark == "& ~":
        return [8, TIGHTEST]
    return [8, 8] if 3 <= level <= 7 else [level, level + 1]


def integer_tree(depth, loosest=0):
    """Gives a text with few brackets, its function, and a bound on its bits."""
    if depth == 0:
        leaf = pick.choice((*"aaabbcc", "@x", "a(@x,@y)", pick.choice(LITERALS), pick.choice(LITERALS)))
        return str(leaf), lambda given: given.get(str(leaf).partition("(")[0], leaf), 65
    mark = pick.choice((*OPERATORS, *"****+-", "<<", "prefix", "prefix", "call", "call", "?"))
    if mark == "prefix":
        mark = pick.choice(list(PREFIXES))
        level, function, form, levels = TIGHTEST, PREFIXES[mark], mark + " {}", [TIGHTEST]
    elif mark == "call":
        mark = pick.choice(list(CALLS))
        count, function = CALLS[mark]
        level, form, levels = TIGHTEST, f"{mark}({','.join(['{}'] * count)})", [0] * count
    elif mark == "?":
        level, function, form, levels = 0, lambda a, b, c: b if a else c, "{} ? {} : {}", [1, 0, 0]
    else:
        level, function = OPERATORS[mark]
        form, levels = f"{{}} {mark} {{}}", operand_levels(mark, level)
    texts, parts, sizes = zip(
        *(integer_tree(pick.choice((0, depth - 1, depth - 1)), need) for need in levels), strict=True
    )
    bits = sum(sizes) if mark == "*" else sizes[0] + 255 if mark == "<<" else max(sizes) + 1
    if bits > 600 or (mark == "<<" and not set(texts[1]) & set("abc")):
        return integer_tree(depth, loosest)
    text = form.format(*texts)
    return (
        f"({text})" if level < loosest else text,
        lambda given: int(function(*(part(given) for part in parts))),
        bits,
    )


def exactly(text, function):
    return text, lambda given: (function(given),) * 2


def integers_are_exact():
    for _ in range(ROUNDS):
        for out in TYPES:
            columns = columns_of(pick.choices(INTEGERS, k=3))
            trees = [integer_tree(pick.randint(1, 3), 1) for _ in range(16)]
            check([exactly(text, function) for text, function, _ in trees], columns, out)


def each_operator_is_exact():
    """Alone, so that nothing else in a batch widens it, and with the narrow types of a single store."""
    for _ in range(ROUNDS):
        for mark in ("*", "+", "-", "/", "%", "<<", ">>"):
            function = OPERATORS[mark][1]
            case = exactly(f"a {mark} b", lambda given, function=function: function(given["a"], given["b"]))
            check([case], columns_of(pick.choices(INTEGERS, k=2)), pick.choice(TYPES))


def stores_round_once():
    pairs = [(source, out) for source in TYPES for out in TYPES]
    twice_rounded = [("f64", "f16"), *((source, "bf16") for source in ("f64", "i32", "u32", "u64", "i64"))]
    for source, out in twice_rounded + pick.sample(pairs, min(6 * ROUNDS, len(pairs))):
        check([exactly("a", operator.itemgetter("a"))], columns_of([source]), out)


def missing_results_are_promoted() -> None:
    """The type comes from numpy.result_type, and the values from Python's numbers."""
    names = [name for name in DTYPES if name != "bool"]
    for _ in range(12 * ROUNDS):
        kinds = [pick.choice(names), *pick.choices(list(DTYPES), k=2)]
        pick.shuffle(kinds)
        a, b, c = (
            put(name, np.array(values, DTYPES[kind])).tolist()
            for name, kind, values in zip("abc", kinds, ([0, 9], [1, 1], [7, 0]), strict=True)
        )
        promoted = np.result_type(*(DTYPES[kind] for kind in kinds))
        signed = np.dtype("i8") if promoted == "u8" else np.result_type(promoted, "i1")
        floating = np.result_type(promoted, "f4") if promoted.kind in "iu" else promoted
        text, dtype = pick.choice(
            (("a + b + c", promoted), ("a - b - c", signed), ("a * 0.5 - b + c", floating))
        )
        ctl(f"map o = {text}")
        expected = [eval(text, dict(zip("abc", row, strict=True))) for row in zip(a, b, c, strict=True)]  # noqa: S307
        assert (get("o").dtype, get("o").tolist()) == (dtype, expected), (text, kinds, get("o"))
        for name in "abco":
            os.unlink(name)


def from_libm(name, count=1):
    function = getattr(ctypes.CDLL("libm.so.6"), name)
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double] * count
    return function


def within(low, high, function):
    return lambda a: function(a) if low < a < high else None


def norm(*values):
    return np.sqrt(np.sum(np.array(values, np.longdouble) ** 2)) if np.isfinite(values).all() else np.nan


def finite(function):
    return lambda *values: function(*values) if np.isfinite(values).all() else None


def erfcinv(a):
    return -NormalDist().inv_cdf(a / 2) / math.sqrt(2)


# With no error at all, with an error of some last digits, and with that as well as a small absolute error.
EXACT = {
    "sqrt(a)": np.sqrt, "fabs(a)": abs, "floor(a)": np.floor, "ceil(a)": np.ceil, "trunc(a)": np.trunc, "rint(a)": np.rint,
    "nearbyint(a)": np.rint, "round(a)": from_libm("round"), "logb(a)": from_libm("logb"), "fmod(a,b)": np.fmod,
    "remainder(a,b)": from_libm("remainder", 2), "fmin(a,b)": np.fmin, "fmax(a,b)": np.fmax, "fdim(a,b)": from_libm("fdim", 2),
    "copysign(a,b)": finite(np.copysign), "ldexp(a,3)": lambda a: a * 8, "a*0.375": lambda a: a * 0.375, "2.5-a": lambda a: 2.5 - a,
    "a/3.0": lambda a: a / 3, "a>2.5": lambda a: a > 2.5, "max(a,0.5)": lambda a: np.fmax(a, 0.5), "(@x?a:a+0.0)": lambda a: a,
    "isnan(a)": np.isnan, "isinf(a)": np.isinf, "isfinite(a)": np.isfinite, "signbit(a)": finite(np.signbit),
}  # fmt: skip
MIXED = {
    "a+b": np.add, "a-b": np.subtract, "a*b": np.multiply, "a/b": np.divide, "a%b": np.fmod, "a<b": np.less, "a>=b": np.greater_equal,
    "a==b": np.equal, "a!=b": np.not_equal, "(a&&b)": np.logical_and, "min(a,b)": np.fmin, "max(a,b)": np.fmax,
    "clamp(a,b,99)": lambda a, b: np.fmin(np.fmax(a, b), 99),
}  # fmt: skip
CLOSE = {
    **{f"{name}(a)": getattr(np, name) for name in "cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh".split()},
    **{f"a{name}(a)": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh".split()},
    "rsqrt(a)": lambda a: 1 / np.sqrt(a), "rcbrt(a)": lambda a: 1 / np.cbrt(a), "exp10(a)": lambda a: np.power(10.0, a),
    "erf(a)": math.erf, "erfc(a)": math.erfc, "tgamma(a)": within(1e-9, 30, math.gamma), "pow(a,b)": np.power, "pow(a,2)": np.square,
    "atan2(a,b)": np.arctan2, "hypot(a,b)": np.hypot, "nextafter(a,b)": finite(lambda a, b: a if abs(a) < 1e38 and abs(a) > 1e-37 else None),
    "fma(a,b,a)": finite(lambda a, b: stored(Fraction(a) * Fraction(b) + Fraction(a), "f64")),
    "rhypot(a,b)": finite(lambda a, b: 1 / norm(a, b)), "norm3d(a,b,2)": finite(lambda a, b: norm(a, b, 2)),
    "rnorm3d(a,b,2)": finite(lambda a, b: 1 / norm(a, b, 2)), "norm4d(a,b,2,3)": finite(lambda a, b: norm(a, b, 2, 3)),
    "rnorm4d(a,b,2,3)": finite(lambda a, b: 1 / norm(a, b, 2, 3)),
}  # fmt: skip
ROUGH = {
    **{f"{name}(a)": within(0.01, 99, from_libm(name)) for name in ("j0", "j1", "y0", "y1", "lgamma")},
    "sinpi(a)": lambda a: np.sin(np.pi * np.fmod(a, 2)), "cospi(a)": lambda a: np.cos(np.pi * np.fmod(a, 2)),
    "normcdf(a)": lambda a: math.erfc(-a / math.sqrt(2)) / 2,
} | ({} if DEVICE == "cpu" else {
    "normcdfinv(a)": within(0.01, 0.99, NormalDist().inv_cdf), "erfcinv(a)": within(0.01, 1.99, erfcinv),
    "erfinv(a)": within(-0.99, 0.99, lambda a: erfcinv(1 - a)), "erfcx(a)": within(-2, 2, lambda a: math.exp(a * a) * math.erfc(a)),
})  # fmt: skip


def precision(text, kinds, out):
    """The manual's rule for whether an operation on buffers of these types works in f32."""
    used = [kind for name, kind in kinds.items() if name in operands_of(text)]
    whole = [kind for kind in used if kind in INTEGERS]
    wide = {"u32", "i32", "u64", "i64"}
    if {"f64", *wide} & set(used) or (whole and out in wide):
        return "f64"
    has_decimal = "." in text or whole == used
    powers = text.startswith("pow") and whole == used
    return "f64" if powers or (has_decimal and "f64" in (*kinds.values(), out)) else "f32"


def operands_of(text):
    return "ab" if ",b" in text or text in MIXED else "a"


def float_case(text, function, kind):
    digits, highest = FLOATS[kind]
    relative = 0 if text in EXACT or text in MIXED else 2.0 ** (6 - digits)
    absolute = {"f32": 1e-5, "f64": 1e-10}[kind] if text in ROUGH else 2.0 ** (1 - highest) * bool(relative)

    def expect(given):
        with np.errstate(all="ignore"):
            value = function(*(np.float64(stored(given[name], kind)) for name in operands_of(text)))
            if value is None:
                return None
            value = float(value)
        error = abs(value) * relative + absolute if math.isfinite(value) else 0
        return stored(value - error, kind), stored(value + error, kind)

    return text, expect


def floats_agree_with_numpy():
    fixed = [("f32", "u8", "f32"), ("i32", "f32", "f64"), ("f64", "i64", "f64"), ("u16", "i8", "i64")]
    for a, b, out in fixed + [pick.choices(TYPES, k=3) for _ in range(3 * ROUNDS)]:
        functions = EXACT | CLOSE | ROUGH | (MIXED if {a, b} & set(FLOATS) else {})
        cases = [
            float_case(text, function, precision(text, {"a": a, "b": b}, out))
            for text, function in functions.items()
        ]
        check(cases, columns_of([a, b]), out)
