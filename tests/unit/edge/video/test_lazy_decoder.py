"""The packet buffer and the on-demand decoder, compared with sequential decoding."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.video.codecs import SoftwareCodec
from edge.video.lazy_decoder import LazyDecoder
from edge.video.packets import HISTORY_S, MAX_PACKETS_PER_S, Packet, PacketBuffer, StreamFormat
from testing.synthetic_video import FPS, STREAM_ENCODERS, STREAM_FRAME_COUNT, STREAM_GOP_SIZE, encode_stream

LAST_INDEX = STREAM_FRAME_COUNT - 1


def create_decoder(variant, history_s=HISTORY_S, is_seekable=False):
    packet_buffer = PacketBuffer(history_s)
    codec = SoftwareCodec(encode_stream(variant).packets[0].format)
    return packet_buffer, LazyDecoder(codec, packet_buffer, is_seekable)


def assert_decodes_reference_frame(decoder, variant, pts_s):
    expected = encode_stream(variant).reference_frames[round(pts_s * FPS)]
    assert np.array_equal(decoder.decode_frame(pts_s).pixels.to_ndarray(), expected)


@pytest.mark.parametrize("variant", STREAM_ENCODERS)
@given(
    first_index=st.integers(0, 30),
    request_indices=st.sets(st.integers(55, LAST_INDEX)),
    prefetch_indices=st.sets(st.integers(0, STREAM_FRAME_COUNT)),
)
def test_lazy_decoding_matches_sequential_decoding(variant, first_index, request_indices, prefetch_indices):
    packet_buffer, decoder = create_decoder(variant)
    for index, packet in enumerate(encode_stream(variant).packets[first_index:], start=first_index):
        packet_buffer.add_packet(packet)
        if index in prefetch_indices or decoder.native_size is None:
            decoder.prefetch_packet(min_pts_s=-1)
        if index in request_indices:
            newest_pts_s = packet_buffer.get_decodable_pts(decoder.codec.reorder_depth)[-1]
            assert_decodes_reference_frame(decoder, variant, newest_pts_s)


@pytest.mark.parametrize("variant", STREAM_ENCODERS)
@given(frame_indices=st.lists(st.integers(40, STREAM_FRAME_COUNT - 5), max_size=6))
def test_seekable_decoder_returns_frames_in_any_order(variant, frame_indices):
    packet_buffer, decoder = create_decoder(variant, history_s=3.2, is_seekable=True)
    for packet in encode_stream(variant).packets:
        packet_buffer.add_packet(packet)
    for frame_index in frame_indices:
        assert_decodes_reference_frame(decoder, variant, frame_index / FPS)


def test_idle_decoder_resumes_from_the_last_keyframe():
    packet_buffer, decoder = create_decoder("h264")
    for packet in encode_stream("h264").packets[:105]:
        packet_buffer.add_packet(packet)
    assert decoder.decoded_count == 0
    assert decoder.count_backlog_packets() == 5
    assert decoder.decode_frame(104 / FPS) is not None
    assert decoder.decoded_count == 5
    assert packet_buffer.get_packet(74) is None


def test_no_frame_is_available_from_a_corrupt_packet_until_the_next_keyframe():
    packets = encode_stream("h264").packets
    packet_buffer, decoder = create_decoder("h264")
    for packet in [*packets[:5], dataclasses.replace(packets[5], data=b"\xff" * 40), *packets[6:10]]:
        packet_buffer.add_packet(packet)
    assert decoder.decode_frame(9 / FPS) is None
    for packet in packets[10:STREAM_GOP_SIZE]:
        packet_buffer.add_packet(packet)
    assert packet_buffer.get_decodable_pts() == []
    packet_buffer.add_packet(packets[STREAM_GOP_SIZE])
    assert_decodes_reference_frame(decoder, "h264", STREAM_GOP_SIZE / FPS)


@pytest.mark.parametrize("variant", STREAM_ENCODERS)
@given(
    damaged_indices=st.sets(st.integers(0, LAST_INDEX), max_size=4),
    request_indices=st.sets(st.integers(0, LAST_INDEX), min_size=10),
)
def test_available_frames_are_intact_for_any_damaged_packets(variant, damaged_indices, request_indices):
    packet_buffer, decoder = create_decoder(variant)
    keyframe_index = 0
    for index, packet in enumerate(encode_stream(variant).packets):
        packet_buffer.add_packet(dataclasses.replace(packet, is_damaged=index in damaged_indices))
        if decoder.native_size is None:
            decoder.prefetch_packet(min_pts_s=-1)
        if packet.is_keyframe:
            keyframe_index = index
        assert packet_buffer.is_damaged == any(keyframe_index <= damaged <= index for damaged in damaged_indices)
        decodable_pts_s = packet_buffer.get_decodable_pts(decoder.codec.reorder_depth)
        if index in request_indices and decodable_pts_s and decoder.native_size:
            assert_decodes_reference_frame(decoder, variant, decodable_pts_s[-1])


def test_packet_buffer_is_bounded_without_keyframes():
    packet_buffer = PacketBuffer(history_s=1)
    indices = range(3 * MAX_PACKETS_PER_S)
    for index in indices:
        packet_buffer.add_packet(Packet(StreamFormat("h264"), b"", index / FPS, is_keyframe=index == 0))
    assert sum(packet_buffer.get_packet(index) is not None for index in indices) <= MAX_PACKETS_PER_S


def test_prefetching_never_drops_a_frame_after_min_pts():
    packet_buffer, decoder = create_decoder("h264")
    for packet in encode_stream("h264").packets[:STREAM_GOP_SIZE]:
        packet_buffer.add_packet(packet)
        decoder.prefetch_packet(min_pts_s=0)
    for frame_index in (1, STREAM_GOP_SIZE - 1):
        assert_decodes_reference_frame(decoder, "h264", frame_index / FPS)
