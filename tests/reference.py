"""The order and the batches in plain Python, row by row, as the manual defines them."""

import functools
import hashlib
import itertools
import math

MASK64, MASK32 = 2**64 - 1, 2**32 - 1
GOLDEN = 0x9E3779B97F4A7C15


def mix64(state):
    state &= MASK64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & MASK64
    state = (state ^ state >> 27) * 0x94D049BB133111EB & MASK64
    return state ^ state >> 31


def key_of(*words):
    digest = hashlib.blake2b(" ".join(map(str, words)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def permute(value, size, key):
    def scramble(half, round_key):
        state = (half ^ round_key) * 0x85EBCA6B & MASK32
        state = (state ^ state >> 15) * 0xC2B2AE35 & MASK32
        return state ^ state >> 16

    bits = max(8, (size - 1).bit_length())
    lows, highs = 2 ** (bits // 2), 2 ** (bits - bits // 2)
    round_keys = [divmod(mix64(key + pair * GOLDEN), 2**32) for pair in (1, 2, 3, 4)]
    while True:
        high, low = divmod(value, lows)
        for high_key, low_key in round_keys:
            high = (high + scramble(low, high_key)) % highs
            low = (low + scramble(high, low_key)) % lows
        value = high * lows + low
        if value < size:
            return value


def gathered(at_hand, plan):
    """The rows that a `GatherPlan` makes of those at hand."""
    rows = {}
    for first_slot, slots, first, wanted, into, step, size, origin in plan.lanes.tolist():
        own = at_hand[first_slot : first_slot + slots]
        for turn, position in enumerate(range(first, first + wanted)):
            assert into + turn * step not in rows
            rows[into + turn * step] = row_of_windows(own, position, size, plan.key, origin)
    return [rows[place] for place in range(len(rows))]


def row_of_windows(rows, position, size, key, origin):
    start = position - position % size
    window, key = rows[start : start + size], mix64(key + (origin + start) * GOLDEN)
    return window[permute(position - start, len(window), key) if len(window) > 1 else 0]


def random_word(key, counter):
    return mix64(key + (counter + 1) * GOLDEN)


def in_runs(rows, size):
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def in_sizes(rows, sizes):
    rows = iter(rows)
    return [[next(rows) for _ in range(size)] for size in sizes]


def shares(rows, world):
    return in_sizes(rows, [len(rows[rank::world]) for rank in range(world)])


def sweep_rows(rows, sweeps, number, key):
    """Each block of rows gives one to each sweep."""
    taken = []
    for place, block in enumerate(in_runs(range(rows), sweeps)):
        turn = random_word(key, place) // 2 if len(block) == sweeps else 0
        taken += block[(number + turn) % sweeps :][:1]
    return taken


def continued_fraction(a, b):
    while b:
        yield a // b
        a, b = b, a % b


def in_lanes(rows, lanes, window, moves, key, least_run, edges):
    """One sweep's rows in their order. `key` gives the key for a purpose."""
    sizes = [len(rows[lane::lanes]) for lane in range(lanes)]
    near = (s for s in itertools.count(lanes * 382 // 1000 + 1) if math.gcd(s, lanes) == 1)
    stride = min(itertools.islice(near, 32), key=lambda s: sum(continued_fraction(lanes, s)))
    shift = key("stretches") if moves else 0
    along_table = sorted(range(lanes), key=lambda lane: (lane * stride + shift) % lanes)
    stretches = dict(zip(along_table, in_sizes(rows, [sizes[n] for n in along_table]), strict=True))

    runs, given = max(1, min(sizes) // max(window, least_run)), []
    for lane, size in enumerate(sizes):
        part = (key("turns") + lane * GOLDEN & MASK64) >> 40
        turn = part * size >> 24 if size > window else 0
        for start, stop in itertools.pairwise(edges if size else ()):
            if start <= stretches[lane][turn] < stop and 2 * (stop - start) <= size:
                turn = max(0, start - stretches[lane][0])
                break
        turned = stretches[lane][turn:] + stretches[lane][:turn]
        order = sorted(range(runs), key=lambda run: random_word(key("runs"), lane * runs + run))
        read = [
            row for run in order for row in turned[size * run // runs : size * (run + 1) // runs]
        ]
        origin = sum(sizes[:lane])
        given.append([row_of_windows(read, i, window, key("rows"), origin) for i in range(size)])
    return [given[position % lanes][position // lanes] for position in range(len(rows))]


def shuffled(
    rows, seed, epoch, lanes, window, *, sweeps=1, moves=False, least_run=2**21, pieces=()
):
    """The epoch's order, for so many lanes in all and the window of one."""
    order, edges = [], [0, *itertools.accumulate(pieces if sweeps == 1 else ())]
    for number in range(sweeps):
        own = sweep_rows(rows, sweeps, number, key_of("sweeps", seed, epoch))
        key = functools.partial(lambda n, purpose: key_of(purpose, seed, epoch, n), number)
        order += in_lanes(own, lanes, window, moves, key, least_run, edges)
    return order


def shuffled_shares(
    pieces, world, seed, epoch, window, batch_size, *, in_memory=False, cache=False, sweeps=1
):
    """Each rank's rows, in the order in which it delivers them, where `lanes` is not given and
    memory is not short."""
    rows = sum(pieces)
    window = max(1, min(window, -(-rows // world)))
    most = min(max(batch_size, 16), 256) if in_memory or cache else 16
    lanes = max(1, min(most, window // 2, rows // world // 64))
    lanes = 1 if world == 1 and rows <= min(window, 2**19) else lanes
    options = {"sweeps": sweeps, "moves": not cache, "pieces": () if in_memory else pieces}
    if lanes < 16 and not in_memory and sweeps == 1:
        options["least_run"] = min(2**21, 2 * max(pieces, default=0))
    order = shuffled(rows, seed, epoch, lanes * world, -(-window // lanes), **options)
    return [order[rank::world] for rank in range(world)]


def global_steps(order, size, drop_last=False):
    """The rows of all ranks in each step, where `lanes` is given."""
    steps = in_runs(order, size)
    if drop_last:
        return steps[: len(order) // size]
    if len(steps) > 1 and 2 * len(steps[-1]) < size:
        rest = steps[-2] + steps[-1]
        steps[-2:] = in_runs(rest, (len(rest) + 1) // 2)
    return steps


def batches(shares, size, drop_last=False, even_steps=True):
    """Each rank's batches, or None if they cannot have equal steps."""
    ranks = [in_runs(share, size) for share in shares]
    if drop_last:
        steps = sum(map(len, shares)) // (len(shares) * size)
        return [own[:steps] for own in ranks]
    steps = max(map(len, ranks))
    if not even_steps or steps == min(map(len, ranks)):
        return ranks
    if size == 1 or not all(shares):
        return None
    evened = []
    for share in shares:
        head, rest = share[: (steps - 2) * size], share[(steps - 2) * size :]
        half = (len(rest) + 1) // 2
        evened.append([*in_runs(head, size), rest[:half], rest[half:]])
    return evened
