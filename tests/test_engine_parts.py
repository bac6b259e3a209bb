"""Each of the engine's tricks alone, against a plain loop or the example in its docstring."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import one_image

import cocoeval_bridge as cb
from cocoeval_bridge.audit.scenes import as_run, plain
from cocoeval_bridge.core.convention import COCO
from cocoeval_bridge.core.grid import ALL_AREAS, Grid
from cocoeval_bridge.engine import primitives
from cocoeval_bridge.engine.blocks import Outcomes
from cocoeval_bridge.engine.curves import points_of, steps_by_word
from cocoeval_bridge.engine.evaluate import evaluate
from cocoeval_bridge.engine.lanes import Lanes
from cocoeval_bridge.engine.matching import Choices, Matcher, all_free
from cocoeval_bridge.engine.overlaps.pairs import Pairs
from cocoeval_bridge.engine.primitives import batches, covered_before, expand, inverse, offsets_of, owners_at, stretches
from cocoeval_bridge.engine.ranking import Block
from cocoeval_bridge.engine.sorting import falling_order, stable_sort

small_lists = st.lists(st.integers(0, 5), max_size=30)


@pytest.fixture(params=["NumPy's kernels", "torch alone"], autouse=True, scope="module")
def either_path(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "torch alone":
            patch.setattr(primitives, "on_host", lambda tensor: False)
        yield


def ints(*values):
    return torch.tensor(values, dtype=torch.int64)


def floats(*values):
    return torch.tensor(values, dtype=torch.float64)


def lists(tensors):
    return [each.tolist() for each in tensors]


@given(small_lists)
def test_ragged_ranges(lengths):
    starts = [7 * place for place in range(len(lengths))]
    expected = [(place, starts[place] + step) for place, length in enumerate(lengths) for step in range(length)]
    assert list(zip(*lists(expand(ints(*starts), ints(*lengths))), strict=True)) == expected
    assert offsets_of(ints(*lengths)).tolist() == [0, *itertools.accumulate(lengths)]
    assert owners_at(offsets_of(ints(*lengths))).tolist() == [owner for owner, _ in expected]


@given(small_lists)
def test_stretches_of_equal_keys(keys):
    groups = [list(members) for _, members in itertools.groupby(keys)]
    expected = [(number, place) for number, members in enumerate(groups) for place in range(len(members))]
    assert list(zip(*lists(stretches(ints(*keys))), strict=True)) == expected


@given(small_lists, st.integers(1, 12))
def test_batches_cover_every_segment_once(lengths, size):
    parts = list(batches(ints(*lengths), size))
    assert parts and [each for part in parts for each in lengths[part]] == lengths


def test_inverse_and_coverage():
    assert inverse(ints(2, 0, 1)).tolist() == [1, 2, 0]
    spans = floats([2, 5], [8, 9])
    assert covered_before(floats(*range(12)), spans).tolist() == [0, 0, 0, 1, 2, 3, 3, 3, 3, 4, 4, 4]


@given(small_lists, st.sampled_from([1, 2**59]))
def test_stable_sort_also_where_a_key_leaves_no_room_for_the_row(keys, scale):
    ordered, order = stable_sort(ints(*keys) * scale, 6 * scale)
    assert order.tolist() == sorted(range(len(keys)), key=keys.__getitem__)
    assert ordered.tolist() == [each * scale for each in sorted(keys)]


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([-3e9, 0.0, 0.5, 0.5 + 2**-53, 5e-324, 0.7]))))
def test_falling_order_also_of_values_too_close_to_round(rows):
    rows.sort(key=lambda row: row[0])
    order = falling_order(ints(*(row[0] for row in rows)), 3, floats(*(row[1] for row in rows)))[1]
    assert order.tolist() == sorted(range(len(rows)), key=lambda place: (rows[place][0], -rows[place][1]))


def test_the_lane_layout():
    lanes = Lanes(areas=2, thresholds=3)
    (reached,) = lanes.reached(floats(0.1, 0.5, 0.8, 1.0), floats(0.5, 0.75, 0.9))
    assert reached.tolist() == [0, 0b001_001, 0b011_011, 0b111_111]
    assert lanes.of_areas(torch.tensor([[True, False], [True, True]])).tolist() == [0b111_111, 0b111_000]
    assert lanes.within_area(ints(0b101_010), 1).tolist() == [0b101]
    assert [lanes.has(np.array([[0b101_010]]), threshold, 0)[0] for threshold in range(3)] == [False, True, False]


@pytest.mark.parametrize(("areas", "thresholds"), [(1, 1), (4, 10), (4, 39), (21, 200)])
def test_every_threshold_and_size_range_has_a_lane_of_its_own(areas, thresholds):
    lanes, steps = Lanes(areas, thresholds), torch.arange(thresholds, dtype=torch.float64)
    reached = torch.stack(lanes.reached(steps, steps)).numpy()
    assert len(reached) == lanes.words and (reached >= 0).all()
    for threshold, area in itertools.product(range(thresholds), (0, areas - 1)):
        assert lanes.has(reached, threshold, area).tolist() == [each >= threshold for each in range(thresholds)]


def test_a_detection_takes_its_first_required_pair_and_else_its_first():
    choices = Choices(in_same_list=[ints(-1, -1), ints(-1)], last=ints(2, 2, 2))
    available = ints(0b0011, 0b0110, 0b1111)
    assert choices.pick(available, ints(-1, -1, -1)).tolist() == [0b0011, 0b0100, 0b1000]
    assert choices.pick(available, ints(0, 0, 0b0001)).tolist() == [0b0010, 0b0100, 0b1001]


pair_lists = st.dictionaries(
    st.tuples(st.integers(0, 1), st.integers(0, 5), st.integers(0, 6)),  # group, detection, object
    st.tuples(st.sampled_from([0.5, 0.6, 0.9]), st.integers(0, 7)),  # overlap, the lanes in which it is close
    max_size=40,
)


@given(pair_lists, st.lists(st.integers(0, 7), min_size=14, max_size=14), st.sets(st.integers(0, 13), max_size=7))
def test_the_matcher_against_the_greedy_loop(written, required, reusable):
    table = {(6 * group + own, 7 * group + other): rest for (group, own, other), rest in written.items()}
    expected = dict.fromkeys(table, 0)
    for lane in (1, 2, 4):
        taken = set()
        for slot in range(12):
            options = [key for key in table if key[0] == slot and table[key][1] & lane and key[1] not in taken]
            if options:
                best = max(options, key=lambda key, lane=lane: (required[key[1]] & lane, table[key][0], key[1]))
                expected[best] |= lane
                taken |= {best[1]} - reusable

    block = Block(None, None, torch.arange(12), None, None, torch.arange(14), torch.arange(14) // 7, None, None)
    pairs = Pairs(
        ints(*(key[0] for key in table)), ints(*(key[1] for key in table)), floats(*(row[0] for row in table.values()))
    )
    matcher = Matcher(pairs, block, torch.tensor([each in reusable for each in range(14)]), COCO)
    keys = list(zip(*lists(matcher.pairs[:2]), strict=True))
    close, wanted = ints(*(table[key][1] for key in keys)), ints(*(required[key[1]] for key in keys))
    won = matcher.match(close, wanted, all_free(1, 14, "cpu")[0])
    assert dict(zip(keys, won.tolist(), strict=True)) == expected


def test_a_curve_keeps_only_its_true_positives():
    # A miss, a hit, one in a crowd, a miss that is too large for the range, a hit that is too large, and a miss.
    inside, matched, hit = torch.tensor([[1, 1, 1, 0, 0, 1]]).bool(), ints([0, 1, 1, 0, 1, 0]), ints([0, 1, 0, 0, 1, 0])
    outcomes = Outcomes(slice(0, 1), ints(0, 6), floats(6, 5, 4, 3, 2, 1), torch.arange(6), inside, matched, hit)
    grid = Grid((0.5,), (ALL_AREAS,), (100,))
    (steps,) = steps_by_word(outcomes, grid, grid.panels)
    assert lists(steps[1:]) == [[1, 2, 4, 5], [1, 0, 1, 0], [1, 1, 0, 0], [2, 1, 0, 1]]
    points = points_of(steps, 0, 1)
    assert lists((points.step, points.true_positives)) == [[0, 2], [1, 2]]
    assert points.precision.tolist() == pytest.approx([1 / 2, 2 / 3])
    assert lists((points.final_hits, points.final_detections)) == [[2], [4]]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"integration": "101-point"}, (26 + 50 * 3 / 4) / 101),
        ({"integration": "11-point"}, (3 + 5 * 3 / 4) / 11),
        ({"integration": "raw"}, (26 + 25 * 2 / 3 + 25 * 3 / 4) / 101),
        ({"integration": "all-point"}, (1 + 3 / 4 + 3 / 4) / 4),
        ({"integration": "trapezoid"}, (25 + 50 * 3 / 4 - 1 / 2) / 100),
        ({"integration": "trapezoid", "ramp": True}, (25 + 50 * 3 / 4 - 1 / 2 + 3 / 5 * 13) / 100),
    ],
)
def test_each_integration_rule_on_a_curve_worked_by_hand(changes, expected):
    run = as_run(plain("HMHHM", 4))  # precision 1 at recall 1/4, 2/3 at 1/2, and 3/4 at 3/4; it ends at 3/5
    assert evaluate(run, Grid((0.5,)), replace(COCO, **changes)).stats["AP"] == pytest.approx(expected)


def test_the_worked_example_of_the_architecture_page():
    objects, found = [[0, 0, 10, 10], [2, 0, 10, 10]], [[2, 0, 10, 6], [50, 50, 10, 10], [2, 0, 10, 10]]
    result = cb.score(cb.load(*one_image(objects, found)), iou=[0.5, 0.75])
    assert [result.matches.at(iou).object.tolist() for iou in (0.5, 0.75)] == [[1, -1, 0], [-1, -1, 1]]
    assert result.matches.at(0.5).overlap.tolist() == pytest.approx([0.6, 0, 2 / 3])
    assert (result.stats["AP50"], result.stats["AP75"]) == pytest.approx(((51 + 50 * 2 / 3) / 101, 51 / 3 / 101))
