"""Decoding sound and video, with soundfile and PyAV. The codecs and IOTensor share this code."""
