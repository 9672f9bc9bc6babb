"""Detection of missing H.264 frames from slice headers. Section numbers refer to ITU-T H.264.

A relay that renumbers RTP packets hides such a loss, and the decoder conceals it without reporting an error.
"""

import re
from collections.abc import Iterator

NAL_UNIT_PATTERN = re.compile(rb"\x00\x00\x01(?=(.{1,600}))", re.DOTALL)  # captures the bytes after a start code
NAL_TYPE_MASK = 0x1F  # the higher bits of the header byte are nal_ref_idc
NAL_TYPE_SLICE = 1
NAL_TYPE_IDR_SLICE = 5
NAL_TYPE_SPS = 7
SLICE_HEADER_BYTES = 15  # sufficient to reach frame_num
HIGH_PROFILES = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
CHROMA_FORMAT_444 = 3
MIN_FRAME_NUM_BITS = 4
MAX_FRAME_NUM_BITS = 16
MAX_INITIAL_GAP_COUNT = 5


class FrameGapDetector:
    """Detects gaps in `frame_num`, which each reference frame increments by one (section 7.4.3).

    An encoder may skip or repeat numbers deliberately. So until one group of pictures (GOP) without a gap has been
    received, only the first `MAX_INITIAL_GAP_COUNT` gaps are reported.

    Args:
        extradata: The stream's out-of-band parameter sets in Annex B format; may be empty.
    """

    def __init__(self, extradata: bytes) -> None:
        self._frame_num_bits = 0  # 0 disables detection
        self._gap_count = 0
        self._last_frame_num: int | None = None
        self._is_gop_contiguous = False
        self._has_seen_contiguous_gop = False
        self.detect_gap(extradata)

    def detect_gap(self, data: bytes) -> bool:
        """Return True if a frame is missing before the Annex B access unit `data`. Call it for every frame in order."""
        try:
            for match in NAL_UNIT_PATTERN.finditer(data):
                nal_header = match[1][0]
                payload = match[1][1:]
                nal_type = nal_header & NAL_TYPE_MASK
                if nal_type == NAL_TYPE_SPS:
                    self._frame_num_bits = _parse_frame_num_bits(_BitReader(payload))
                elif nal_type in (NAL_TYPE_SLICE, NAL_TYPE_IDR_SLICE):
                    return self._frame_num_bits > 0 and self._check_slice(
                        _BitReader(payload[:SLICE_HEADER_BYTES]),
                        is_idr=nal_type == NAL_TYPE_IDR_SLICE,
                        is_reference=nal_header > NAL_TYPE_MASK,
                    )
        except StopIteration:  # the unit is truncated, which the decoder reports
            pass
        return False

    def _check_slice(self, slice_header: "_BitReader", is_idr: bool, is_reference: bool) -> bool:
        slice_header.skip_exp_golomb(3)  # first_mb_in_slice, slice_type, pic_parameter_set_id
        frame_num = slice_header.read_bits(self._frame_num_bits)
        is_gap = (
            not is_idr
            and self._last_frame_num is not None
            and (frame_num - self._last_frame_num) % 2**self._frame_num_bits != 1
        )
        self._has_seen_contiguous_gop |= is_idr and self._is_gop_contiguous
        self._is_gop_contiguous = is_idr or (self._is_gop_contiguous and not is_gap)
        self._gap_count += is_gap
        if is_reference:
            self._last_frame_num = frame_num
        elif is_gap:
            self._last_frame_num = frame_num - 1
        return is_gap and (self._has_seen_contiguous_gop or self._gap_count <= MAX_INITIAL_GAP_COUNT)


class _BitReader:
    """Big-endian bit reader for a NAL unit's payload. Reading past the end raises StopIteration."""

    def __init__(self, payload: bytes) -> None:
        unescaped = payload.replace(b"\0\0\3", b"\0\0")  # removes the emulation prevention bytes
        self._bits: Iterator[int] = iter([byte >> shift & 1 for byte in unescaped for shift in range(7, -1, -1)])

    def read_bits(self, bit_count: int) -> int:
        value = 0
        for _ in range(bit_count):
            value = 2 * value + next(self._bits)
        return value

    def read_exp_golomb(self) -> int:
        leading_zero_count = 0
        while not next(self._bits):
            leading_zero_count += 1
        return 2**leading_zero_count - 1 + self.read_bits(leading_zero_count)

    def skip_exp_golomb(self, code_count: int) -> None:
        for _ in range(code_count):
            self.read_exp_golomb()


def _parse_frame_num_bits(sps: _BitReader) -> int:
    """Return the width of `frame_num` from a sequence parameter set (section 7.3.2.1.1).

    Return 0 for the rare streams that have separate color planes, or scaling lists in this parameter set.
    """
    profile_idc = sps.read_bits(8)
    sps.read_bits(16)  # constraint flags, level_idc
    sps.skip_exp_golomb(1)  # seq_parameter_set_id
    if profile_idc in HIGH_PROFILES:
        chroma_format_idc = sps.read_exp_golomb()
        if chroma_format_idc == CHROMA_FORMAT_444 and sps.read_bits(1):  # separate_colour_plane_flag
            return 0
        sps.skip_exp_golomb(2)  # bit_depth_luma_minus8, bit_depth_chroma_minus8
        sps.read_bits(1)  # qpprime_y_zero_transform_bypass_flag
        if sps.read_bits(1):  # seq_scaling_matrix_present_flag
            return 0
    return min(sps.read_exp_golomb() + MIN_FRAME_NUM_BITS, MAX_FRAME_NUM_BITS)
