"""The sort for long inputs on a GPU: a coarse pass and a fine one, each through shared memory.

A GPU makes about 60 billion scattered memory accesses a second, whatever their size. To make fewer,
a team first sorts a tile of a few thousand digits into bins in its shared memory. It then reserves
room in the output for each bin, and writes the bin's digits side by side.

The coarse pass sorts by the high bits of the bucket's number. A tile of the fine pass then spans
few buckets. If it spans more than there are bins, the digits beyond them are written one by one.
All tiles have the same size whatever the scalars are, so no distribution leaves threads idle.
"""

from ...runtime.atomics import claim, fetch_add
from ...runtime.device import Buffer, Stream
from ...runtime.kernel import Teamwork, device_function, kernel
from ...runtime.memory import U32, U64, Array
from ..indexing import scan
from ..windows import Windows
from .digits import NEGATED, NOTHING, first_bucket
from .sorting import Sorted, entry_of, make_room

WIDEST = 22
"""The widest window that this sort takes. A wider one needs more coarse bins than fit."""

# A longer tile makes longer runs in the output, but every supported GPU must have room for it. The
# smallest has 64 KiB of shared memory for a team. This length was chosen on an H100, which runs two
# teams on each multiprocessor. A GPU with under 128 KiB there runs only one.
_THREADS, _EACH, _BINS = 512, 11, 2048
_TILE, _BINS_EACH = _THREADS * _EACH, _BINS // _THREADS
_STRETCH = 8 * _TILE  # Counting keeps no digits, so a team can take more of them.
_FULL_BUCKET = 32  # With so many digits in the average bucket, a tile spans few buckets.
# The offsets in shared memory, in words. The bins' counts come first.
_OFFSETS, _KEYS, _ENTRIES, _FILLED = _BINS, 2 * _BINS, 2 * _BINS + _TILE, 2 * _BINS + 2 * _TILE
# The offsets in a thread's own memory. Its keys, which are bucket numbers, come first.
_OWN_ENTRIES, _OWN_RANKS, _OWN_BASE = _EACH, 2 * _EACH, 3 * _EACH
_COUNTING = Teamwork(phases=3, shared_bytes=4 * _BINS, own_bytes=4 * (_OWN_BASE + 1))
_PLACING = _COUNTING._replace(phases=5, shared_bytes=4 * (_FILLED + 1))


@kernel(grain=1, block=_THREADS, team=_COUNTING, preferred_registers=(32, 40, 64))
def count_coarse(
    team: int,
    thread: int,
    phase: int,
    shared: Array[U32],
    own: Array[U32],
    digits: Array[U32],
    count: int,
    width: int,
    wide: int,
    sums: int,
    table_rows: int,
    fine_bits: int,
    sizes: Array[U32],
) -> None:
    """Count the digits of each coarse bin. A team takes a stretch of one row of `count` digits."""
    row, stretch = divmod(team, (count + _STRETCH - 1) // _STRETCH)
    if phase == 0:
        own[_OWN_BASE] = first_bucket(row, width, wide, sums, table_rows) >> fine_bits
        _empty_bins(thread, shared)
    elif phase == 1:
        for first in range(stretch * _STRETCH, min((stretch + 1) * _STRETCH, count), _TILE):
            _load_digits(row, first + thread, own, digits, count, 0, 0)
            _rank(shared, own, fine_bits)
    else:
        _take_room(False, thread, shared, sizes, own[_OWN_BASE])


@kernel(grain=4, block=_THREADS, team=_COUNTING, preferred_registers=(32, 40, 64))
def count_fine(
    team: int,
    thread: int,
    phase: int,
    shared: Array[U32],
    own: Array[U32],
    fine_bits: int,
    items: Array[U64],
    item_count: Array[U32],
    sizes: Array[U32],
) -> None:
    """Count the items of each bucket."""
    if phase == 0:
        _load_items(team, thread, own, items, item_count[0], fine_bits)
        _empty_bins(thread, shared)
    elif phase == 1:
        _set_strays_aside(False, own, sizes, sizes)
        _rank(shared, own, 0)
    else:
        _take_room(False, thread, shared, sizes, own[_OWN_BASE])


@kernel(grain=4, block=_THREADS, team=_PLACING, preferred_registers=(64,))
def place_coarse(
    team: int,
    thread: int,
    phase: int,
    shared: Array[U32],
    own: Array[U32],
    digits: Array[U32],
    count: int,
    width: int,
    wide: int,
    sums: int,
    table_rows: int,
    fine_bits: int,
    cursors: Array[U32],
    items: Array[U64],
) -> None:
    """Write each digit to its coarse bin as an item: its bucket above its entry."""
    if phase == 0:
        row, tile = divmod(team, (count + _TILE - 1) // _TILE)
        window = row // sums if table_rows else 0
        _load_digits(row, tile * _TILE + thread, own, digits, count, window, table_rows)
        own[_OWN_BASE] = first_bucket(row, width, wide, sums, table_rows) >> fine_bits
    _sort_tile(thread, phase, shared, own, fine_bits, cursors)
    if phase == 4:
        for k in range(_EACH):
            place = thread + k * _THREADS
            if place < shared[_FILLED]:
                item = shared[_KEYS + place] << 32 | shared[_ENTRIES + place]
                items[_position(place, shared, own, fine_bits)] = item


@kernel(grain=4, block=_THREADS, team=_PLACING, preferred_registers=(64,))
def place_fine(
    team: int,
    thread: int,
    phase: int,
    shared: Array[U32],
    own: Array[U32],
    fine_bits: int,
    items: Array[U64],
    item_count: Array[U32],
    cursors: Array[U32],
    entries: Array[U32],
) -> None:
    """Write each item's entry to its bucket."""
    if phase == 0:
        _load_items(team, thread, own, items, item_count[0], fine_bits)
    elif phase == 1:
        _set_strays_aside(True, own, cursors, entries)
    _sort_tile(thread, phase, shared, own, 0, cursors)
    if phase == 4:
        for k in range(_EACH):
            place = thread + k * _THREADS
            if place < shared[_FILLED]:
                entries[_position(place, shared, own, 0)] = shared[_ENTRIES + place]


@device_function
def _sort_tile(
    thread: int, phase: int, shared: Array[U32], own: Array[U32], shift: int, cursors: Array[U32]
) -> None:
    """In phases 0 to 3, sort the threads' items into the tile, and reserve room in the output."""
    if phase == 0:
        _empty_bins(thread, shared)
        if thread == 0:
            shared[_FILLED] = 0
    elif phase == 1:
        _rank(shared, own, shift)
    elif phase == 2:
        _take_room(True, thread, shared, cursors, own[_OWN_BASE])
    elif phase == 3:
        for k in range(_EACH):
            if own[k] != NOTHING:
                place = shared[_bin_of(own[k], own, shift)] + own[_OWN_RANKS + k]
                shared[_KEYS + place], shared[_ENTRIES + place] = own[k], own[_OWN_ENTRIES + k]


@device_function
def _bin_of(key: int, own: Array[U32], shift: int) -> int:
    return (key >> shift) - own[_OWN_BASE]


@device_function
def _position(place: int, shared: Array[U32], own: Array[U32], shift: int) -> int:
    """Return where the output has room for an item of the sorted tile."""
    return (shared[_OFFSETS + _bin_of(shared[_KEYS + place], own, shift)] + place) & NOTHING


@device_function
def _empty_bins(thread: int, shared: Array[U32]) -> None:
    for k in range(_BINS_EACH):
        shared[thread + k * _THREADS] = 0


@device_function
def _rank(shared: Array[U32], own: Array[U32], shift: int) -> None:
    """Count this thread's items in their bins, and note how many were there before each."""
    for k in range(_EACH):
        if own[k] != NOTHING:
            own[_OWN_RANKS + k] = fetch_add(shared, _bin_of(own[k], own, shift), 1)


@device_function
def _set_strays_aside(
    placing: bool, own: Array[U32], cursors: Array[U32], entries: Array[U32]
) -> None:
    """Count, or place, each of this thread's items whose bucket lies beyond the tile's bins."""
    for k in range(_EACH):
        if own[k] != NOTHING and _bin_of(own[k], own, 0) >= _BINS:
            position, own[k] = claim(cursors, own[k]), NOTHING
            if placing:
                entries[position] = own[_OWN_ENTRIES + k]


@device_function
def _load_digits(
    row: int,
    first: int,
    own: Array[U32],
    digits: Array[U32],
    count: int,
    window: int,
    table_rows: int,
) -> None:
    """Load this thread's part of a tile, which begins at digit `first` of the row."""
    for k in range(_EACH):
        scalar = first + k * _THREADS
        digit = digits[row * count + min(scalar, count - 1)]
        own[k] = digit & ~NEGATED if scalar < count and digit != NOTHING else NOTHING
        own[_OWN_ENTRIES + k] = entry_of(digit, window, scalar, table_rows)


@device_function
def _load_items(
    team: int, thread: int, own: Array[U32], items: Array[U64], count: int, fine_bits: int
) -> None:
    for k in range(_EACH):
        index = team * _TILE + k * _THREADS + thread
        item = items[index] if index < count else -1
        own[k], own[_OWN_ENTRIES + k] = item >> 32, item
    first = items[team * _TILE] if team * _TILE < count else 0
    own[_OWN_BASE] = first >> 32 >> fine_bits << fine_bits


@device_function
def _take_room(
    placing: bool, thread: int, shared: Array[U32], cursors: Array[U32], base: int
) -> None:
    """Add the tile's counts to the cursors, which reserves room in the output.

    When placing, each bin's count is replaced by the bin's start within the tile. The bin's offset
    is the distance from there to its place in the output.
    """
    total = 0
    for k in range(_BINS_EACH):
        total += shared[thread + k * _THREADS]
    start = fetch_add(shared, _FILLED, total) if placing and total else 0
    for k in range(_BINS_EACH):
        b = thread + k * _THREADS
        size = shared[b]
        if size:
            position = fetch_add(cursors, base + b, size)
            if placing:
                shared[b], shared[_OFFSETS + b] = start, position - start
                start += size


def sort(
    stream: Stream, digits: Buffer, windows: Windows, table_rows: int, multiple: int
) -> Sorted:
    """Do what `sorting.sort` does, for windows of up to WIDEST bits."""
    assert windows.width <= WIDEST
    count, total = digits.shape[1], digits.nbytes // 4
    # Each pass takes half of a bucket's bits. A spare one goes to the fine pass for full buckets.
    fine_bits = (windows.width - 1 + (total >= _FULL_BUCKET * windows.buckets)) // 2
    layout = digits, count, windows.width, windows.wide, windows.sums, table_rows, fine_bits
    items, bins = stream.empty(total, "u8"), stream.zeros((windows.buckets >> fine_bits) + 2)
    count_coarse(stream, len(digits) * -(-count // _STRETCH), *layout, bins)
    scan(stream, bins)
    place_coarse(stream, len(digits) * -(-count // _TILE), *layout, bins, items)

    teams, source = -(-total // _TILE), (fine_bits, items, bins[-1:])
    sizes = stream.zeros(windows.buckets + 1)
    count_fine(stream, teams, *source, sizes)
    work = make_room(stream, total, sizes, multiple)
    place_fine(stream, teams, *source, stream.copy(sizes), work.entries)
    return work
