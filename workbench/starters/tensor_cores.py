"""A product in Fp whose Montgomery reduction runs on the tensor cores. It needs sm_80.

Byte i of the long product's low 11 words stands for the constant 2^(8 i - 352) modulo p. So those
words fold into the others by one product of byte matrices, with a row for each thread of the warp.
One ordinary Montgomery step follows. That leaves 156 word products of the usual 288.

The instruction `mma` spreads each row of a matrix over a *quad* of four neighbouring lanes.
"""

import numpy as np

from msmlab.field import P
from msmlab.kernels import kit

WEIGHTS = [pow(2, 8 * i - 352, P) for i in range(44)] + [0] * 4


def weight_word(lane, tile, part):
    """The columns are in an order that leaves each lane with 12 neighbouring bytes of the sum."""
    column, first = lane // 4, 16 * part + 4 * (lane % 4)
    byte = 12 * (column // 2) + 2 * tile + column % 2
    return sum((WEIGHTS[first + k] >> 8 * byte & 255) << 8 * k for k in range(4))


TABLE = np.array([[weight_word(lane, k // 3, k % 3) for lane in range(32)] for k in range(20)])
STORED = ", ".join(map(str, TABLE.reshape(5, 4, 32).transpose(0, 2, 1).ravel()))
LOADS = "".join(
    f"ld.global.nc.v4.b32 {{${k}, ${k + 1}, ${k + 2}, ${k + 3}}}, [at + {128 * k}];\n"
    for k in range(0, 20, 4)
)


@kit.ptx(
    f""".global .align 16 .b32 table[640] = {{{STORED}}};
    .reg .b32 lane; .reg .b64 at;
    mov.u32 lane, %laneid; mov.u64 at, table; mad.wide.u32 at, lane, 16, at;
    {LOADS}""",
    outputs=20,
    warp=True,
)
def weights():
    return TABLE


@kit.ptx(
    """.shared .align 16 .b8 rows[20480]; // A warp has four rows of 128 bytes, each padded by 32.
    .reg .b32 lane, start, row, column;
    mov.u32 lane, %tid.x; shr.u32 row, lane, 5; mov.u32 start, rows;
    mad.lo.u32 start, row, 640, start;
    and.b32 row, lane, 3; bfe.u32 column, lane, 2, 3;
    mad.lo.u32 row, row, 160, start; mad.lo.u32 row, column, 16, row;
    st.shared.v4.b32 [row], {$4, $5, $6, $7};
    bar.warp.sync -1;
    bfe.u32 row, lane, 3, 2; and.b32 column, lane, 7;
    mad.lo.u32 row, row, 160, start; mad.lo.u32 row, column, 16, row;
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 {$0, $1, $2, $3}, [row];
    bar.warp.sync -1;""",
    outputs=4,
    warp=True,
)
def transposed(a, b, c, d):
    """Give each lane of a quad the words that the four lanes hold at its own position."""
    return np.array([a, b, c, d]).reshape(4, 8, 4).transpose(2, 1, 0).reshape(4, 32)


@kit.ptx("shf.l.clamp.b32 $0, $1, $2, 16;")
def middle(low, high):
    return high << 16 | low >> 16


def eight_rows(a, b):
    """Multiply 8 rows by 8 columns of 16 bytes. Return the two sums that each lane gets."""
    rows, columns = ((x[:, None] >> np.arange(0, 32, 8) & 255).reshape(8, 16) for x in (a, b))
    return (rows @ columns.T).reshape(32, 2).T


@kit.ptx(
    "mma.sync.aligned.m16n8k16.row.col.s32.u8.u8.s32 "
    "{$0, $1, $2, $3}, {$4, $5}, {$6}, {$7, $8, $9, $10};",
    outputs=4,
    warp=True,
)
def mma(a0, a1, b0, c0, c1, c2, c3):
    return np.vstack([eight_rows(a0, b0), eight_rows(a1, b0)]) + np.array([c0, c1, c2, c3])


def add(w, a, b):
    return [w.add(x, y, k > 0) for k, (x, y) in enumerate(zip(a, b, strict=True))]


def plus_product(w, total, a, b):
    """Return total + a b. Products that start on odd words have a sum of their own."""
    sums = [list(total), [0] * len(total)]
    for i, factor in enumerate(b):
        for first in (1, 0):
            own = sums[(i + first) % 2]
            for j in range(first, 12, 2):
                own[i + j] = w.low(a[j], factor, own[i + j], j > 1)
                own[i + j + 1] = w.high(a[j], factor, own[i + j + 1], True)
        other = sums[1 - i % 2]
        other[i + 12] = w.add(other[i + 12], 0, True, "none")
    return add(w, *sums)


def packed(w, sums):
    """Add up twelve column sums, each a byte above the last, into four words."""
    pairs = zip(sums[::2], sums[1::2], strict=True)
    halves = [w.add(low, w.logic("shl", high, 8), carry_out="none") for low, high in pairs]
    odd = [0, *halves[1::2], 0]
    return add(w, [*halves[::2], 0], [w.ptx(middle, odd[k], odd[k + 1]) for k in range(4)])


@kit.limb_product(everywhere=False)  # Squares and dots keep their own algorithms.
def tensor_cores(w, a, b):
    long, table = plus_product(w, [0] * 24, a, b), w.ptx(weights)
    parts = [w.ptx(transposed, *long[k : k + 4]) for k in (0, 4, 8)]
    quarters = []  # For each lane of the quad, this lane computes a quarter of the folded words.
    for rows in (slice(0, 2), slice(2, 4)):
        tiles = [[0] * 4] * 6
        for k in range(18):
            tiles[k // 3] = w.ptx(mma, *parts[k % 3][rows], table[k], *tiles[k // 3])
        quarters += [packed(w, [s for tile in tiles for s in tile[k : k + 2]]) for k in (0, 2)]
    *words, tops = (w.ptx(transposed, *column) for column in zip(*quarters, strict=True))
    total = add(w, long[11:], [*(word[t] for t in range(4) for word in words), 0])
    total[3:] = add(w, total[3:], [tops[0], 0, 0, tops[1], 0, 0, tops[2], 0, 0, tops[3]])
    quotient = w.low(total[0], kit.NEGATED_INVERSE, carry_out="drop")
    return plus_product(w, total, kit.P_WORDS, [quotient])[1:]
