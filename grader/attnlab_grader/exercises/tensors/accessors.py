"""Assignment 01: elements, strides and the GQA head map."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from attnlab.running.arguments import Strided
from attnlab.running.shared_memory import poisoned
from attnlab_grader.exercises.builders import (
    describe,
    number_case,
    random_floats,
    strides_for,
    values_of,
    wrong_result,
)
from attnlab_grader.exercises.model import (
    RESULT,
    Case,
    Cause,
    Exercise,
    Expected,
    Family,
    Mistake,
    Outputs,
)

Rng = np.random.Generator
Layout = tuple[tuple[int, ...], tuple[int, ...]]  # a shape and its strides

ASSIGNMENT = "01_tensors"
_AXES = {2: ("i", "j"), 4: ("b", "h", "i", "d")}
_HND, _NHD = (0, 1, 2, 3), (0, 2, 1, 3)
_SHAPE = (2, 3, 4, 5)
_LAYOUTS: dict[int, dict[str, list[Layout]]] = {
    2: {
        "contiguous": [((2, 3), (3, 1)), ((7, 5), (5, 1))],
        "strided": [((2, 3), (1, 2)), ((3, 4), (20, 3))],
        "huge": [((3, 2), (2**30 + 5, 1)), ((2, 3), (1, 2**30 + 5))],
    },
    4: {
        "contiguous": [(_SHAPE, strides_for(_SHAPE, _HND))],
        "strided": [
            (_SHAPE, strides_for(_SHAPE, _NHD)),
            (_SHAPE, strides_for(_SHAPE, (3, 1, 0, 2), 1)),
        ],
        "huge": [((3, 2, 2, 2), (2**30 + 8, 4, 2, 1)), ((2, 2, 3, 2), (4, 2, 2**30 + 8, 1))],
    },
}
_ACCESS_FAMILIES = {
    "contiguous": (
        "row-major, with no gaps",
        "An element's offset is the sum, over the axes, of its index times that axis's stride.",
    ),
    "strided": (
        "transposed, and sliced",
        "Every index is multiplied by its own stride. The last stride is not always 1.",
    ),
    "huge": (
        "offsets past 2^31",
        "An int ends at 2^31 - 1, and this offset is larger. Keep every index, stride and offset "
        "in an int64_t.",
    ),
}


def _access_cases(layouts: list[Layout], writes: bool, rng: Rng) -> Iterator[Case]:
    for shape, strides in layouts:
        axes = _AXES[len(shape)]
        steps = {"stride": np.array(strides)}
        numbers = dict(zip(("row_stride", "col_stride"), strides, strict=False))
        picks = [tuple(int(rng.integers(size)) for size in shape) for _ in range(4)]
        for index in [tuple(size - 1 for size in shape), *picks]:
            data = random_floats(rng, *shape)
            place = dict(zip(axes, index, strict=True))
            arguments = {
                "data": Strided(data, strides),
                **(numbers if len(shape) == 2 else steps),
                **place,
            }
            text = f"shape {list(shape)}, strides {list(strides)}, {describe(place)}"
            if not writes:
                yield Case(text, arguments, {RESULT: Expected(np.array(data[index]))})
                continue
            after = data.copy()
            after[index] = value = float(rng.integers(10, 99)) + 0.5
            expected = {"data": Expected(after, axes=axes)}
            yield Case(f"{text}, value={value}", {**arguments, "value": value}, expected)


def _accessor(name: str, rank: int, hints: tuple[str, str, str]) -> Exercise:
    writes = name.startswith("write")
    families = [
        Family(
            family,
            summary,
            1,
            partial(_access_cases, _LAYOUTS[rank][family], writes),
            advice,
            builds_on="strided" if family == "huge" else "",
        )
        for family, (summary, advice) in _ACCESS_FAMILIES.items()
    ]
    return Exercise(name, ASSIGNMENT, families, hints)


def _stride_cases(nhd: bool, rng: Rng) -> Iterator[Case]:
    drawn = tuple(int(size) for size in rng.permutation(np.arange(5, 40))[:3])
    for heads, length, size in [(2, 3, 5), drawn, (64, 2**20, 128)]:
        numbers = {"H": heads, "L": length, "D": size, "nhd": nhd}
        strides = strides_for((1, heads, length, size), _NHD if nhd else _HND)
        expected = {"stride": Expected(np.array(strides), axes=("axis",))}
        yield Case(describe(numbers), {**numbers, "stride": np.full(4, -1)}, expected)


def _wrong_strides(name: str, sentence: str, change: Callable[[np.ndarray], np.ndarray]) -> Mistake:
    def outputs(case: Case) -> Iterator[Outputs]:
        yield {"stride": change(case.expected["stride"].values)}

    return Mistake(Cause(name, sentence), outputs)


def _head_cases(head_counts: list[tuple[int, int]], rng: Rng) -> Iterator[Case]:
    for hq, hkv in head_counts:
        for head in range(hq):
            yield number_case(lambda h, Hq, Hkv: h // (Hq // Hkv), h=head, Hq=hq, Hkv=hkv)


def _repeat_cases(hq: int, hkv: int, is_strided: bool, rng: Rng) -> Iterator[Case]:
    # The order of the axes and the padding, for kv and for out.
    alike, unlike = ((_NHD, 1), (_NHD, 1)), ((_HND, 0), (_NHD, 2))
    storages = [alike, unlike, unlike[::-1]] if is_strided else [((_HND, 0), (_HND, 0))]
    for (of_kv, of_out), (batch, length, size) in product(storages, [(1, 2, 3), (3, 5, 4)]):
        kv, out = random_floats(rng, batch, hkv, length, size), poisoned((batch, hq, length, size))
        arguments = {
            "kv": Strided(kv, strides_for(kv.shape, *of_kv)),
            "out": Strided(out, strides_for(out.shape, *of_out)),
        }
        text = describe({"B": batch, "Hq": hq, "Hkv": hkv, "L": length, "D": size})
        yield Case(text, arguments, {"out": Expected(np.repeat(kv, hq // hkv, 1), axes=_AXES[4])})


def _repeated_by_modulo(case: Case) -> Iterator[Outputs]:
    kv, out = values_of(case.arguments["kv"]), values_of(case.arguments["out"])
    yield {"out": kv[:, np.arange(out.shape[1]) % kv.shape[1]]}


GQA_MODULO = Cause(
    "gqa-modulo",
    "Query head h is given KV head h % Hkv. Groups are neighbours: it reads h / (Hq / Hkv).",
)

EXERCISES = [
    _accessor(
        "read_2d",
        2,
        (
            "Start at data[0]. How many floats do you pass to go down i rows? And along j columns?",
            "Each index is multiplied by its own stride, and the products are added. Use int64_t "
            "for any variable that holds an offset.",
            "offset = i * row_stride + j * col_stride\nreturn data[offset]",
        ),
    ),
    _accessor(
        "write_2d",
        2,
        (
            "The element is in the same place whether you read it or write it.",
            "Work out the offset as in read_2d, and put data[offset] on the left of the =.",
            "data[i * row_stride + j * col_stride] = value",
        ),
    ),
    _accessor(
        "read_4d",
        4,
        (
            "Four axes are no harder than two: each has an index and a stride.",
            "stride[0] goes with b, stride[1] with h, stride[2] with i and stride[3] with d, "
            "whatever their sizes. You need no shape.",
            "offset = b * stride[0] + h * stride[1] + i * stride[2] + d * stride[3]\n"
            "return data[offset]",
        ),
    ),
    _accessor(
        "write_4d",
        4,
        (
            "This is read_4d with the element on the other side of the =.",
            "Exactly one element may change. Do not forget stride[3].",
            "data[b * stride[0] + h * stride[1] + i * stride[2] + d * stride[3]] = value",
        ),
    ),
    Exercise(
        "layout_strides",
        ASSIGNMENT,
        [
            Family(
                "hnd",
                "stored as [B, H, L, D]",
                1,
                partial(_stride_cases, False),
                "An axis's stride is the product of the sizes of the axes stored inside it.",
            ),
            Family(
                "nhd",
                "stored as [B, L, H, D]",
                2,
                partial(_stride_cases, True),
                "In NHD only D lies inside the head axis, and both H and D lie inside the "
                "position.",
            ),
        ],
        (
            "How many floats lie between (b, h, i, d) and its neighbour along each axis?",
            "Write the axes in stored order. The last has stride 1; each one before it has the "
            "stride of the next times the size of the next. Then put them back as b, h, i, d.",
            "stride[3] = 1\nif nhd: stride[1] = D, stride[2] = H * D\n"
            "else:   stride[2] = D, stride[1] = L * D\nstride[0] = H * L * D",
        ),
        mistakes=[
            _wrong_strides(
                "stored-order",
                "The strides of h and i are swapped. Report them as b, h, i, d in both layouts.",
                lambda strides: strides[[0, 2, 1, 3]],
            ),
            _wrong_strides(
                "byte-strides",
                "These strides count bytes. Count floats.",
                lambda strides: 4 * strides,
            ),
            _wrong_strides(
                "int-overflow",
                "A product overflowed an int. Keep it in an int64_t.",
                lambda strides: strides.astype(np.int32),
            ),
        ],
    ),
    Exercise(
        "kv_head",
        ASSIGNMENT,
        [
            Family(
                "extremes",
                "a KV head for each query head, and one for them all",
                1,
                partial(_head_cases, [(3, 3), (4, 1)]),
                "With Hkv = Hq the answer is h, and with Hkv = 1 it is 0.",
            ),
            Family(
                "groups",
                "several KV heads, each shared by several query heads",
                2,
                partial(_head_cases, [(4, 2), (6, 2), (9, 3), (32, 8)]),
                "Each run of Hq / Hkv neighbouring query heads shares one KV head.",
            ),
        ],
        (
            "Write out the answer for each h, with Hq = 6 and Hkv = 2.",
            "Find how many query heads are in one group. Integer division rounds down.",
            "group_size = Hq / Hkv\nreturn h / group_size",
        ),
        mistakes=[
            wrong_result(GQA_MODULO.name, GQA_MODULO.sentence, lambda h, Hq, Hkv: h % Hkv),
            wrong_result(
                "gqa-divisor",
                "h is divided by the number of groups. Divide it by a group's size, Hq / Hkv.",
                lambda h, Hq, Hkv: h // Hkv,
            ),
            wrong_result(
                "gqa-ratio",
                "Hkv / Hq is 0 in integers, or 1 if they are equal. Divide h by a group's size.",
                lambda h, Hq, Hkv: h * (Hkv // Hq),
            ),
        ],
    ),
    Exercise(
        "repeat_kv",
        ASSIGNMENT,
        [
            Family(
                "copy",
                "as many KV heads as query heads",
                1,
                partial(_repeat_cases, 2, 2, False),
                "Loop over every b, h, i and d of out, and give each element a value from kv.",
            ),
            Family(
                "gqa",
                "fewer KV heads than query heads",
                2,
                partial(_repeat_cases, 6, 2, False),
                "Loop over the heads of out, and find each one's KV head with the head map.",
            ),
            Family(
                "strides",
                "NHD, and slices of larger tensors; kv and out stored differently",
                1,
                partial(_repeat_cases, 2, 2, True),
                "These tensors have gaps. Go through kv(b, h, i, d), which applies the strides.",
            ),
        ],
        (
            "Loop over the elements of out, and ask where each one comes from.",
            "Only the head index differs between the two views. It is your kv_head formula.",
            "for b, h, i, d over the shape of out:\n"
            "    out(b, h, i, d) = kv(b, h / (Hq / Hkv), i, d)",
        ),
        mistakes=[Mistake(GQA_MODULO, _repeated_by_modulo)],
    ),
]
