"""Reads a cytometer's events.

FlowIO reads the keywords and undoes the amplification. The events are decoded here, since it gives all channels one
type, where FCS 3.2 lets each have its own, and does not compare their number with the one that the file states.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import flowio

_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "1": "<", "4,3,2,1": ">", "2,1": ">"}
_CODES = {("F", 32): "f4", ("D", 64): "f8", ("I", 8): "u1", ("I", 16): "u2", ("I", 32): "u4", ("I", 64): "u8"}
_EXPORT_AGAIN = "export it again as FCS 3.1 with floating-point events"


def read_events(path: Path) -> pd.DataFrame:
    """By channel name, with the gain and the logarithmic amplification that the file states undone."""
    try:
        import flowio
    except ImportError:
        raise ValueError("reading FCS needs an extra: pip install 'tfp_setflow[fcs]'") from None
    try:
        with path.open("rb") as file:
            data = flowio.FlowData(file, ignore_offset_discrepancy=True, only_text=True, nextdata_offset=0)
        if int(data.text.get("nextdata", 0)):
            raise ValueError("it holds several data sets: export each to a file of its own")
        record = _record_type(data.text)
        segment = _data_segment(path.read_bytes(), data, record.itemsize)
        data.events = _events(segment, record, data.pnr_values)
        return pd.DataFrame(data.as_array(), columns=data.pnn_labels)
    except KeyError as error:
        raise ValueError(f"it is not readable FCS: it lacks the keyword ${str(error.args[0]).upper()}") from error
    except (flowio.exceptions.FlowIOException, LookupError, EOFError, ValueError, re.error) as error:
        raise ValueError(f"it is not readable FCS: {error}") from error


def _record_type(keywords: Mapping[str, str]) -> np.dtype:
    """That of one event."""
    if keywords.get("mode", "L").strip().upper() != "L":
        raise ValueError("it holds histograms, and no list of events")
    codes = []
    for channel in range(1, int(keywords["par"]) + 1):
        kind = keywords.get(f"p{channel}datatype", keywords["datatype"]).strip().upper()
        if kind == "A":
            raise ValueError(f"its events are text ($DATATYPE A), which is not supported: {_EXPORT_AGAIN}")
        bits = {"F": 32, "D": 64}.get(kind) or int(keywords[f"p{channel}b"])
        if (kind, bits) not in _CODES:
            raise ValueError(f"channel {channel} is of type {kind} with {bits} bits: {_EXPORT_AGAIN}")
        codes.append(_CODES[kind, bits])
    order = _BYTE_ORDERS.get(keywords["byteord"].replace(" ", ""))
    if order is None:
        raise ValueError(f"its bytes are in the order {keywords['byteord']}: {_EXPORT_AGAIN}")
    return np.dtype([(f"channel {index}", order + code) for index, code in enumerate(codes)])


def _data_segment(content: bytes, data: "flowio.FlowData", event_bytes: int) -> bytes:
    """The header and the keywords each say where it lies. The number of events tells which is right."""
    spans = [(data.header["data_start"], data.header["data_stop"])]
    if "begindata" in data.text:
        spans.insert(0, (int(data.text["begindata"]), int(data.text["enddata"])))
    spans = [(start, end) for start, end in spans if start > 0]  # A header cannot point past 99,999,999.
    size = data.event_count * event_bytes
    # Many instruments give the end as one past the last byte.
    starts = {start for start, end in spans if size in (end - start + 1, end - start)}
    if len(starts) > 1:
        raise ValueError(f"its header and its keywords put the events at different bytes: {sorted(starts)}")
    if not starts:
        held = (spans[0][1] - spans[0][0] + 1) / event_bytes if spans else 0
        raise ValueError(f"it promises {data.event_count:,} events ($TOT), but its data has room for {held:,.10g}")
    start = starts.pop()
    if start + size > len(content):
        raise ValueError("it is cut short")
    return content[start : start + size]


def _events(segment: bytes, record: np.dtype, ranges: list[float]) -> np.ndarray:
    """Float64 [events, channels]."""
    records = np.frombuffer(segment, record)
    channels = []
    for name, limit in zip(record.names or (), ranges, strict=True):
        values = records[name]
        used_bits = (int(limit) - 1).bit_length()
        if values.dtype.kind == "u" and 0 < used_bits < 8 * values.itemsize:  # Higher bits may hold flags.
            values = values & (2**used_bits - 1)
        channels.append(values.astype(np.float64))
    return np.column_stack(channels)
