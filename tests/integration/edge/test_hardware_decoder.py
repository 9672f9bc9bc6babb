"""The Jetson decoding path, with GStreamer's software decoders in place of the hardware."""

import ctypes
import dataclasses
import logging

import cv2
import pytest

from edge.imaging.scaling import FrameScaler
from edge.video import gstreamer, hardware_decoder
from edge.video.codecs import MICROSECONDS_PER_S, SoftwareCodec
from edge.video.gstreamer import LIBAV_PIPELINE
from edge.video.hardware_decoder import PipelineCodec, create_codec_factory
from edge.video.lazy_decoder import LazyDecoder
from edge.video.packets import Packet, PacketBuffer, StreamFormat
from testing.synthetic_video import CLIP_SIZE, FPS, X264_B_FRAME_PARAMS, create_noise_clip

DECODE_SIZE = (80, 48)
# Two frame threads delay the output by one frame.
FRAME_THREADED_PIPELINE = dataclasses.replace(
    LIBAV_PIPELINE, properties=(*LIBAV_PIPELINE.properties, ("max-threads", "2"), ("thread-type", "frame"))
)


def concatenate_packets(*clips):
    packets = []
    for clip in clips:
        with clip.open() as container:
            stream_format = StreamFormat(container.streams.video[0].codec_context.name)
        first_index = len(packets)
        for frame_index, is_keyframe, data in clip.read_packets():
            packets.append(Packet(stream_format, data, (first_index + frame_index) / FPS, is_keyframe))
    return packets


def decode_packets(codec, packets):
    """Decode `packets`, skipping to the next keyframe after a failure. Return the frames by timestamp."""
    frames_by_pts = {}
    frames = []
    for packet in packets:
        if frames is not None or packet.is_keyframe:
            frames = codec.decode(packet)
            frames_by_pts |= {frame.pts_us: frame for frame in frames or []}
    codec.close()
    return frames_by_pts


def to_grayscale(frame):
    return cv2.cvtColor(FrameScaler()(frame.pixels, DECODE_SIZE), cv2.COLOR_RGB2GRAY)


def assert_matches_software_decoder(frames, packets):
    expected_frames = decode_packets(SoftwareCodec(packets[0].format), packets)
    assert len(frames) > 0
    for frame in frames:
        expected = expected_frames[frame.pts_us]
        assert frame.native_size == expected.native_size
        assert cv2.absdiff(to_grayscale(frame), to_grayscale(expected)).mean() < 4  # adjacent frames differ by about 10


def create_pipeline_codec(packets, config=LIBAV_PIPELINE):
    """Return a codec, and the list to which it appends its reports: None on a start, or a fallback reason."""
    reports = []
    return PipelineCodec(config, lambda native_size: DECODE_SIZE, reports.append, packets[0].format), reports


@pytest.mark.gstreamer
@pytest.mark.parametrize(
    ("encoder", "config", "reorder_depth"),
    [("libx264", LIBAV_PIPELINE, 0), ("libx265", LIBAV_PIPELINE, 0), ("libx264", FRAME_THREADED_PIPELINE, 1)],
)
def test_pipeline_returns_scaled_frames_in_any_order(encoder, config, reorder_depth):
    packets = concatenate_packets(create_noise_clip(encoder))
    codec, reports = create_pipeline_codec(packets, config)
    packet_buffer = PacketBuffer(history_s=5)
    decoder = LazyDecoder(codec, packet_buffer, is_seekable=True)
    for packet in packets:
        packet_buffer.add_packet(packet)
    decoder.prefetch_packet(min_pts_s=-1)
    frames = [decoder.decode_frame(frame_index / FPS) for frame_index in (37, 38, 12, 95, 60, 59, 1)]
    decoder.close()
    assert reports == [None]
    assert codec.reorder_depth == reorder_depth
    assert {(frame.pixels.width, frame.pixels.height) for frame in frames} == {DECODE_SIZE}
    assert_matches_software_decoder(frames, packets)


@pytest.mark.gstreamer
def test_pipeline_downscales_by_at_most_16():
    packets = concatenate_packets(create_noise_clip(frame_count=2, size=(1400, 800)))
    codec, reports = create_pipeline_codec(packets)
    *_, frame = decode_packets(codec, packets).values()
    assert reports == [None]
    assert (frame.pixels.width, frame.pixels.height) == (88, 50)


@pytest.mark.gstreamer
def test_gstreamer_does_not_replace_the_unwinder_of_cpp_exceptions():
    gstreamer.DecodePipeline(LIBAV_PIPELINE, "h264", DECODE_SIZE).close()
    global_address, libgcc_address = (
        ctypes.cast(ctypes.CDLL(library_name)._Unwind_Resume, ctypes.c_void_p).value
        for library_name in (None, "libgcc_s.so.1")
    )
    assert global_address == libgcc_address


@pytest.mark.gstreamer
def test_frame_size_change_requests_a_new_codec():
    packets = concatenate_packets(create_noise_clip(frame_count=20), create_noise_clip(frame_count=20, size=(320, 96)))
    codec, reports = create_pipeline_codec(packets)
    frames = [frame for packet in packets for frame in codec.decode(packet)]
    assert reports == [None]
    assert [frame.native_size for frame in frames] == [CLIP_SIZE] * 20 + [(320, 96)] * 20
    assert codec.recreate_at_s < 0
    assert_matches_software_decoder(frames, packets)


@pytest.mark.gstreamer
@pytest.mark.parametrize(
    ("clip_options", "scaler", "expected_reason"),
    [
        ({"codec": "mjpeg"}, "videoscale", "not H.264 or H.265"),
        ({"x264_params": X264_B_FRAME_PARAMS}, "videoscale", "B-frames"),
        ({}, "nosuchscaler", "nosuchscaler"),
        ({}, "videoflip video-direction=horiz ! videoscale", "differs from FFmpeg's"),
        ({}, "identity drop-probability=1 ! videoscale", "output no frame"),
    ],
)
def test_unsupported_stream_or_faulty_pipeline_falls_back_to_software(
    monkeypatch, clip_options, scaler, expected_reason
):
    if "drop-probability" in scaler:
        monkeypatch.setattr(gstreamer, "FIRST_FRAME_TIMEOUT_S", 0.05)
        monkeypatch.setattr(gstreamer, "FRAME_TIMEOUT_S", 0.05)
    packets = concatenate_packets(create_noise_clip(**clip_options))
    codec, reports = create_pipeline_codec(packets, dataclasses.replace(LIBAV_PIPELINE, scaler=scaler))
    frames = decode_packets(codec, packets).values()
    (fallback_reason,) = reports
    assert expected_reason in fallback_reason
    assert len(frames) >= len(packets) - 2
    assert_matches_software_decoder(frames, packets)


@pytest.mark.gstreamer
def test_software_decoding_resumes_at_the_next_keyframe_after_a_pipeline_failure():
    packets = concatenate_packets(create_noise_clip())
    config = dataclasses.replace(LIBAV_PIPELINE, scaler="identity error-after=15 ! videoscale")
    codec, reports = create_pipeline_codec(packets, config)
    frames_by_pts = decode_packets(codec, packets)
    assert [report is None for report in reports] == [True, False]
    assert [round(pts_us * FPS / MICROSECONDS_PER_S) for pts_us in frames_by_pts] == [*range(14), *range(20, 100)]
    assert_matches_software_decoder(frames_by_pts.values(), packets)


@pytest.mark.parametrize(("decoder_name", "is_jetson"), [("auto", False), ("software", True)])
def test_software_codec_is_selected_off_a_jetson_or_on_request(tmp_path, monkeypatch, decoder_name, is_jetson):
    monkeypatch.setattr(hardware_decoder, "JETSON_RELEASE_FILE", tmp_path if is_jetson else tmp_path / "missing")
    assert create_codec_factory(decoder_name, "C1", lambda native_size: DECODE_SIZE) is SoftwareCodec


def test_jetson_without_its_decoder_warns_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(hardware_decoder, "JETSON_RELEASE_FILE", tmp_path)
    packets = concatenate_packets(create_noise_clip(frame_count=20))
    create_codec = create_codec_factory("auto", "C1", lambda native_size: DECODE_SIZE)
    assert [len(decode_packets(create_codec(packets[0].format), packets)) for _ in range(2)] == [20, 20]
    ((_, level, message),) = caplog.record_tuples
    assert level == logging.WARNING
    assert message.startswith("Camera C1 is decoded by FFmpeg on the CPU: GStreamer")
