"""The kernel of the number-theoretic transform (NTT): many short transforms in shared memory.

A *butterfly* replaces two values a and b with a + w b and a - w b, where the *twiddle* w is a power
of a root of unity. A *level* applies a butterfly to every pair of values whose places differ in one
given bit. The levels run from the top bit down, and leave the results in bit-reversed order. A
*block* is the values that agree in the bits of the earlier levels. All butterflies of block b use
the twiddle `roots[b]`, whatever the level, and that of block 0 is 1.

A team holds a *tile* of 1024 values. The top `depth` bits of a *place* in the tile select a row,
and each column is a transform of its own. The kernel knows nothing of the order of the values in
memory: it looks up every index in tables, which `passes` makes.
"""

from typing import Any

from ...field.generic import zero_like
from ...field.prime import S
from ...field.twiddles import Twiddle, as_term, reduced, sum_and_difference, term_times, times
from ...runtime.kernel import Teamwork, device_function, kernel
from ...runtime.memory import U32, WARP, WORD, Array, load, store

TILE_BITS = 10
TILE = 2**TILE_BITS

SOURCE, TARGET, AFTER, BEFORE, KINDS = 0, 1, 2, 3, 5
"""A value's indices: into the source, the target, and the factors after and before its levels."""
LOADED, STORED = KINDS, KINDS + 1
"""The rows of `by_place` that list the tile's slots, in the order of loading and of storing."""

_THREADS, _STORING_PHASE = TILE // 4, TILE_BITS // 2 + 1
_TEAM = Teamwork(_STORING_PHASE + 1, shared_bytes=32 * TILE, own_bytes=32)


@device_function
def slot(place: Any) -> Any:
    """Return where the tile keeps a place. Neighbouring threads then use different memory banks."""
    return (place ^ (place >> 2 ^ place >> 7) & 7) & TILE - 1


@device_function
def _term(x: S, roots: Array[Twiddle], block: int) -> S:
    return term_times(x, load(roots, block, WARP)) if block else as_term(x)


@device_function
def _butterfly(tile: Array[S], low: int, high: int, term: S) -> None:
    total, difference = sum_and_difference(load(tile, low, TILE), term)
    store(tile, low, TILE, total)
    store(tile, high, TILE, difference)


@device_function
def _two_levels(thread: int, tile: Array[S], roots: Array[Twiddle], bit: int, both: bool) -> None:
    """Take four values through the level of `bit + 1` and, if `both`, through that of `bit`.

    Only b and d stay in registers between the levels, as there is no room for all four.
    """
    block, step = thread >> bit, 1 << bit
    at_a = slot(thread + (3 * block << bit))
    at_b, at_c = at_a ^ slot(step), at_a ^ slot(2 * step)
    at_d = at_a ^ at_b ^ at_c
    if block:
        twiddle = load(roots, block, WARP)
        c = term_times(load(tile, at_c, TILE), twiddle)
        d = term_times(load(tile, at_d, TILE), twiddle)
    else:
        c, d = as_term(load(tile, at_c, TILE)), as_term(load(tile, at_d, TILE))
    _butterfly(tile, at_a, at_c, c)
    b, d = sum_and_difference(load(tile, at_b, TILE), d)
    if both:
        _butterfly(tile, at_a, at_b, _term(b, roots, 2 * block))
        _butterfly(tile, at_c, at_d, _term(d, roots, 2 * block | 1))
    else:
        store(tile, at_d, TILE, d)
        store(tile, at_b, TILE, b)


@device_function
def _look_up(own: Array[U32], first: int, by_place: Array[U32], kind: int, thread: int) -> None:
    """Read the indices of a thread's four values together, so that it waits for memory once."""
    for k in range(4):
        own[first + k] = by_place[TILE * kind + thread + _THREADS * k]


@device_function
def _padded(source: Array[S], rows: int, row: int) -> S:
    return source[row] if row < rows else zero_like(source)


@kernel(grain=1, block=_THREADS, team=_TEAM, preferred_registers=(80, 128))
def transform_tiles(
    team: int,
    thread: int,
    phase: int,
    tile: Array[S],
    own: Array[U32],
    source: Array[S],
    source_rows: int,
    target: Array[S],
    target_rows: int,
    by_team: Array[U32],
    teams: int,
    by_place: Array[U32],
    roots: Array[Twiddle],
    depth: int,
    factors: Array[Twiddle],
    before: int,
    after: int,
    is_last: int,
) -> None:
    """Load a tile, run `depth` levels on it, two in a phase, and store it.

    Each value is multiplied by `before` factors before the levels, and by `after` factors, 0 or 1,
    after them. The source may hold loose values, and counts as zero beyond its end. The results are
    loose too, unless the pass `is_last`. The tables cover `teams` teams, and further teams repeat
    them on the next transforms of a batch.
    """
    member, thread = team & teams - 1, thread & _THREADS - 1
    start = team - member << TILE_BITS
    if phase == 0:
        start += by_team[KINDS * member + SOURCE]
        _look_up(own, 0, by_place, SOURCE, thread)
        _look_up(own, 4, by_place, LOADED, thread)
        a, b, c, d = (
            _padded(source, source_rows, start + own[0]),
            _padded(source, source_rows, start + own[1]),
            _padded(source, source_rows, start + own[2]),
            _padded(source, source_rows, start + own[3]),
        )
        store(tile, own[4], TILE, a)
        store(tile, own[5], TILE, b)
        store(tile, own[6], TILE, c)
        store(tile, own[7], TILE, d)
    elif phase == _STORING_PHASE:
        start += by_team[KINDS * member + TARGET]
        _look_up(own, 0, by_place, TARGET, thread)
        _look_up(own, 4, by_place, STORED, thread)
        for k in range(4):
            x = load(tile, own[4 + k], TILE)
            if after:
                x = times(x, load(factors, by_place[TILE * AFTER + thread + _THREADS * k], WARP))
            if is_last:
                x = reduced(x)
            if start + own[k] < target_rows:
                target[start + own[k]] = x
    else:
        if phase == 1:
            for kind in range(BEFORE, BEFORE + before):
                _look_up(own, 0, by_place, kind, thread)
                for k in range(4):
                    at, row = slot(thread + _THREADS * k), by_team[KINDS * member + kind] + own[k]
                    x = times(load(tile, at, TILE), load(factors, row & WORD, WARP))
                    store(tile, at, TILE, x)
        if 2 * phase - 1 <= depth:
            _two_levels(thread, tile, roots, TILE_BITS - 2 * phase, 2 * phase <= depth)
