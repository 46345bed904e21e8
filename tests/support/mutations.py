"""Damage a valid file at random, in the ways that get past a parser's first checks."""

import json
import re

NUMBERS = [0, -1, 1, 10**9, 2**63, 10**25, 1e-320, 1e300, 0.5]
NUMBER_TEXTS = [*map(str, NUMBERS), "9" * 5000, "nan", "inf", "", "1e999", "²", "٣"]
VALUES = [*NUMBERS, None, True, "", "text", [], {}, [[]], [None], {"a": 1}, [1, "a"], "9" * 5000]


def mutate_text(text, rng):
    """Change a number, or drop, repeat, swap, join or cut lines."""
    numbers = list(re.finditer(r"\d+(\.\d+)?", text))
    if numbers and rng.random() < 0.7:
        number = rng.choice(numbers)
        new = rng.choice(NUMBER_TEXTS)
        if rng.random() < 0.3:  # Everywhere, so that the file still agrees with itself.
            return re.sub(rf"\b{re.escape(number[0])}\b", new, text)
        return text[: number.start()] + new + text[number.end() :]
    lines = text.splitlines(keepends=True) or [""]
    first, second = rng.randrange(len(lines)), rng.randrange(len(lines))
    cut_line = lines[first][: rng.randrange(len(lines[first]) + 1)]
    lines[first] = rng.choice(["", lines[first] * 2, lines[second], cut_line, cut_line + "\n"])
    return "".join(lines)


def mutate_data(data, rng):
    """Replace or remove one value, at any depth. `data` itself is changed."""
    parent, key = rng.choice(list(_places(data)))
    if rng.random() < 0.15:
        del parent[key]
    elif type(parent[key]) in (int, float) and rng.random() < 0.6:
        parent[key] = rng.choice(NUMBERS)
    else:
        parent[key] = json.loads(json.dumps(rng.choice(VALUES)))
    return data


def _places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from _places(data[key])


def mutate(text, rng):
    if text.startswith("{") and rng.random() < 0.85:
        return json.dumps(mutate_data(json.loads(text), rng))
    return mutate_text(text, rng)
