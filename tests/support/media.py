"""Tones and videos of numbered frames, in files that soundfile and PyAV write."""

import io
import math
from fractions import Fraction

import av
import numpy as np
import soundfile

AUDIO = {"dtype": "float32", "shape": [None], "codec": "audio", "sample_rate": 16000}
VIDEO = {"dtype": "uint8", "shape": [None, None, None, 3], "codec": "video"}
_SOUNDFILE = {
    "wav": ("WAV", None),
    "flac": ("FLAC", None),
    "mp3": ("MP3", None),
    "ogg": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
}
_CONTAINERS = {"mp4": ("mp4", "libx264"), "mkv": ("matroska", "libx264"), "webm": ("webm", "libvpx-vp9")}


def tone(seconds, pitch=300, rate=16000, channels=1):
    """It rises, so that no two pieces of it are alike."""
    times = np.arange(round(seconds * rate))[:, None] / rate
    return (np.sin(2 * np.pi * (pitch + 40 * times + 100 * np.arange(channels)) * times) / 2).astype(np.float32)


def sound_file(samples, extension="flac", rate=16000):
    file = io.BytesIO()
    if extension in _SOUNDFILE:
        container, subtype = _SOUNDFILE[extension]
        soundfile.write(file, samples, rate, subtype, format=container)
        return file.getvalue()
    with av.open(file, "w", "ipod") as container:
        stream = container.add_stream("aac", rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples.T), "fltp", "mono")
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def video_file(times_ms, extension="mp4", size=(32, 48), rotation=0):
    """Frame number n has a bar n pixels from its left edge."""
    file, (name, codec) = io.BytesIO(), _CONTAINERS[extension]
    with av.open(file, "w", name) as container:
        stream = container.add_stream(codec, 25, options={"g": "8"})
        stream.codec_context.height, stream.codec_context.width = size
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, time in enumerate(times_ms):
            pixels = np.zeros((*size, 3), np.uint8)
            pixels[: size[0] // 2, number % size[1]] = 255
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = int(time), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def all_frames(content):
    with av.open(io.BytesIO(content)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def all_samples(content, new_rate=16000):
    """As mono, by the libraries alone."""
    if content[4:8] == b"ftyp":
        with av.open(io.BytesIO(content)) as container:
            frames = list(container.decode(audio=0))
        samples, rate = np.concatenate([each.to_ndarray().T for each in frames]), frames[0].sample_rate
    else:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            samples, rate = file.read(file.frames, "float32", always_2d=True), file.samplerate
    frame = av.AudioFrame.from_ndarray(samples.mean(axis=1)[None], "flt", "mono")
    frame.sample_rate, resampler = rate, av.AudioResampler("flt", "mono", new_rate)
    whole = np.concatenate([each.to_ndarray()[0] for each in (*resampler.resample(frame), *resampler.resample(None))])
    # The field's length is always rounded up. FFmpeg's is rounded either way, so it may lack the last sample.
    lacking = math.ceil(len(samples) * new_rate / rate) - len(whole)
    assert lacking in (0, 1)
    return np.pad(whole, (0, lacking))
