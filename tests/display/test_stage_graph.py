import itertools
import random
from xml.etree import ElementTree

from tecomp import te
from tecomp.display.stage_graph import MOST_STAGES, as_svg, as_text

SVG = "{http://www.w3.org/2000/svg}"


def stage(name, *inputs):
    return te.compute((4,), lambda i: sum(tensor[i] for tensor in inputs), name=name)


def extent(rect):
    x, y, width, height = [float(rect.get(key)) for key in ("x", "y", "width", "height")]
    return x, y, x + width, y + height


def drawing(output, groups=()):
    """The extent of each box by its label, those of the frames, and that of the whole."""
    root = ElementTree.fromstring(as_svg([output.node], [[tensor.op.node for tensor in group] for group in groups]))
    boxes = {g.find(f"{SVG}text").text: extent(g.find(f"{SVG}rect")) for g in root if g.find(f"{SVG}rect") is not None}
    x, y, width, height = map(float, root.get("viewBox").split())
    return boxes, [extent(rect) for rect in root.findall(f"{SVG}rect")], (x, y, x + width, y + height)


def inside(a, b):
    return b[0] <= a[0] and b[1] <= a[1] and a[2] <= b[2] and a[3] <= b[3]


def test_a_frame_holds_exactly_the_stages_that_are_fused():
    A, W = te.placeholder((4,), name="A"), te.placeholder((4,), name="W")
    B = stage("B", A)
    C = stage("C", B, W)
    D = stage("D", C, A)
    boxes, (frame,), _ = drawing(D, [[B], [C, D]])
    assert {name for name, box in boxes.items() if inside(box, frame)} == {"C", "D"}


def test_boxes_lie_below_what_they_read_and_never_overlap_whatever_the_groups():
    rng = random.Random(0)
    for _ in range(40):
        tensors = [te.placeholder((4,), name=f"in{number}") for number in range(3)]
        for number in range(10):
            tensors.append(stage("s" * rng.randrange(20) + str(number), *rng.sample(tensors, 2)))
        output = stage("out", *tensors[3:], *tensors[:3])
        boxes, _, whole = drawing(output, [rng.sample(tensors, 3) for _ in range(3)])
        assert len(boxes) == 14 and all(inside(box, whole) for box in boxes.values())
        for tensor in tensors:
            assert all(boxes[source.name][3] < boxes[tensor.name][1] for source in tensor.op.input_tensors)
        for a, b in itertools.combinations(boxes.values(), 2):
            assert a[2] < b[0] or b[2] < a[0] or a[1] != b[1]


def test_any_name_is_text():
    boxes, _, _ = drawing(stage('</text><b a="é">&\0', te.placeholder((4,), name="$x$")))
    assert set(boxes) == {"$x$", '</text><b a="é">&\ufffd'}


def test_a_long_chain_shows_its_end():
    chain = te.placeholder((4,))
    for number in range(99):
        chain = stage(f"s{number}", chain)
    assert len(drawing(chain)[0]) == MOST_STAGES
    lines = as_text([chain.node]).splitlines()
    assert (lines[0], lines[-1]) == (f"... {100 - MOST_STAGES} earlier stages", "s98: float32 (4,) <- s97")
