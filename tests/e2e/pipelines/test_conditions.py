"""Random conditions, against Python's own evaluation of them."""

import json
import math
import random

import numpy as np
from harness import Broker, mesh, tensor

NAMES = {"abs": abs, "minimum": min, "maximum": max, "floor": math.floor, "isnan": math.isnan}


def whole(dice, depth):
    if depth == 0:
        return dice.choice(["a", "b", "stats.count", str(dice.randrange(9))])
    a, b = whole(dice, depth - 1), whole(dice, dice.randrange(depth))
    divisor, count = dice.choice([-3, 2, 7]), dice.randrange(4)
    forms = [f"({a} {sign} {b})" for sign in "+-*&|^"] + [f"minimum({a}, {b})", f"abs({a})"]
    forms += [f"({a} {sign} {divisor})" for sign in ("//", "%")] + [f"-{a}", f"~{a}"]
    return dice.choice(forms + [f"({a} {sign} {count})" for sign in ("<<", ">>", "**")])


def number(dice):
    a = whole(dice, dice.randrange(3))
    real = [f"{a} / 4", f"maximum({a}, r)", f"floor(r * {a})", f"r % -2 + {a}", f"r // 2 - {a}"]
    return dice.choice([a, a, a, *real])


def condition(dice, depth):
    sign = dice.choice(["==", "!=", "<", "<=", ">", ">="])
    if depth == 0:
        numbers = f"{number(dice)} {sign} {number(dice)}"
        others = [f"t {sign} 'é'", f"big {sign} 2 ** 63 + a", "t == a", "t", "a", "isnan(r)"]
        return dice.choice([numbers] * 9 + [f"{numbers} < {number(dice)}", *others])
    a, b = condition(dice, depth - 1), condition(dice, dice.randrange(depth))
    return dice.choice([f"({a}) and ({b})", f"({a}) or ({b})", f"not ({a})"])


def test_a_condition_means_what_it_does_in_python(tmp_path):
    dice = random.Random(0)
    conditions = [condition(dice, dice.randrange(3)) for _ in range(200)]
    pipelines = {f"p{i}": {"steps": [{"filter": text}]} for i, text in enumerate(conditions)}
    config = f"{mesh('w=1', launch='thread')}pipelines: {json.dumps(pipelines, ensure_ascii=False)}"
    outcomes = []
    with Broker(tmp_path, config) as broker:
        client = broker.client()
        for i, text in enumerate(conditions * 10):
            a, b, count = (dice.randrange(-9, 9) for _ in range(3))
            meta = {"a": a, "b": b, "r": dice.randrange(-40, 40) / 4}
            meta |= {"t": dice.choice(["", "a", "é", "éa"]), "big": 2**63 + dice.randrange(-2, 2)}
            expected = bool(eval(text.replace("stats.count", f"({count})"), NAMES | meta))
            meta["stats"] = {"count": tensor(np.int8(count))}
            args = {"pipeline": f"p{i % len(conditions)}", "x": 0, "meta": meta}
            assert ("filtered" not in client.call("broker.run", args)) == expected, (text, meta)
            outcomes.append(expected)
    assert 0.3 < np.mean(outcomes) < 0.7


def test_what_python_leaves_open(tmp_path):
    cases = {
        "a // 0 == 0 and a % 0 == 0 and a / 0 > 1e308": True,
        "isnan(maximum(a, sqrt(-1))) and sqrt(-1) != sqrt(-1)": True,
        "where(a > 0, 'yes', absent) == 'yes' and clip(a, 0, 2) == 2": True,
        "~(a > 0) | (a < 0)": False,
        "dotted.key == 1 and meta.a == 3 and not nothing": True,
        "(-1) ** 1001 == -1 and a >> 500 == 0 and 0 << 500 == 0": True,
        "a ** 41 > 0": "column 3: the result needs more than 64 bits",
        "a << -1": "no negative count",
        "a & 1.5": "'&' takes integers",
        "nothing + 1": "'+' takes numbers, not nil",
        "items == 1": "items must be a number or text, not a list",
    }
    meta = {"a": 3, "dotted": {"key": 0}, "dotted.key": 1, "nothing": None, "items": []}
    pipelines = {f"p{i}": {"steps": [{"filter": text}]} for i, text in enumerate(cases)}
    config = f"{mesh('w=1', launch='thread')}pipelines: {json.dumps(pipelines)}"
    with Broker(tmp_path, config) as broker:
        client = broker.client()
        for name, (text, expected) in zip(pipelines, cases.items(), strict=True):
            args = {"pipeline": name, "x": 0, "meta": meta}
            if isinstance(expected, str):
                client.fails("bad_argument", expected, "broker.run", args)
            else:
                assert ("filtered" not in client.call("broker.run", args)) == expected, text
