"""A cytometer's events are read with each channel's own type, or the file is refused with its cause."""

import flowio
import numpy as np
import pytest

from tfp_setflow.io.fcs import read_events

EVENTS = np.rec.fromarrays([[0.5, 7.25, -3], [200, 0, 1023], [1e-3, 2, 5e9]], "<f4,<u4,<f8")
TYPES = {"P2DATATYPE": "I", "P3DATATYPE": "D"}


def write(path, events=EVENTS, end_shift=0, header_shift=0, **keywords):
    start, end = 1024, 1024 + events.nbytes - 1 + end_shift
    own = {"BEGINDATA": start, "ENDDATA": end, "BYTEORD": "1,2,3,4", "DATATYPE": "F", "NEXTDATA": 0}
    own |= {"PAR": len(events.dtype), "TOT": len(events)}
    for channel in range(1, len(events.dtype) + 1):
        own |= {f"P{channel}N": f"C{channel}", f"P{channel}B": 8 * events.dtype[channel - 1].itemsize}
        own |= {f"P{channel}E": "0,0", f"P{channel}R": 1024}
    text = "/" + "".join(f"${name}/{value}/" for name, value in (own | keywords).items())
    header = "FCS3.2    " + "".join(f"{each:>8}" for each in (58, 57 + len(text), start, end + header_shift, 0, 0))
    path.write_bytes((header + text).encode().ljust(start) + events.tobytes() + b"00000000")
    return path


@pytest.mark.parametrize("shifts", [{}, {"end_shift": 1}, {"header_shift": 1}])
def test_each_channel_has_its_type_and_the_end_may_be_one_too_far(tmp_path, shifts):
    found = read_events(write(tmp_path / "a.fcs", **TYPES, **shifts))
    assert found.to_numpy().tolist() == [list(event) for event in EVENTS.tolist()]


def test_whole_numbers_lose_their_flags_and_their_amplification(tmp_path):
    events = np.rec.fromarrays([[512 + 2**15, 0], [10, 30]], ">u2,>u4")
    path = write(tmp_path / "a.fcs", events, DATATYPE="I", BYTEORD="4,3,2,1", MODE="L", P1E="4,1", P2G=2)
    np.testing.assert_allclose(read_events(path), [[100, 5], [1, 15]])
    np.testing.assert_array_equal(read_events(path), flowio.FlowData(path).as_array())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (TYPES | {"TOT": 2}, r"promises 2 events \(\$TOT\), but its data has room for 3"),
        (TYPES | {"TOT": 40}, "promises 40 events"),
        ({"DATATYPE": "A", "P1B": "*"}, r"its events are text \(\$DATATYPE A\)"),
        ({"DATATYPE": "I", "P1B": 10}, "channel 1 is of type I with 10 bits"),
        (TYPES | {"BYTEORD": "3,4,1,2"}, "the order 3,4,1,2"),
        (TYPES | {"MODE": "U"}, "histograms"),
        (TYPES | {"NEXTDATA": 2000}, "several data sets"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, keywords, message):
    with pytest.raises(ValueError, match=message):
        read_events(write(tmp_path / "a.fcs", **keywords))
