import io
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from PIL import Image

from skfuse._torch.cuda_decoding import CudaImageDecoder


def decode_one_jpeg():
    stream = io.BytesIO()
    Image.new("RGB", (16, 16)).save(stream, "JPEG")
    return CudaImageDecoder(torch.device("cpu"), True).decode([stream.getvalue()], {(8, 8)})


def test_out_of_memory_falls_back_to_the_cpu_with_a_warning(monkeypatch):
    monkeypatch.setattr("torchvision.io.decode_jpeg", Mock(side_effect=torch.OutOfMemoryError))
    with pytest.warns(UserWarning, match="out of memory"):
        assert decode_one_jpeg() is None


def test_torchcodec_replaces_a_removed_torchvision_decoder(monkeypatch):
    decode_jpeg = Mock(return_value=[torch.full((3, 16, 16), 9, dtype=torch.uint8)])
    monkeypatch.delattr("torchvision.io.decode_jpeg")
    monkeypatch.setitem(
        sys.modules, "torchcodec.decoders", SimpleNamespace(decode_jpeg=decode_jpeg)
    )
    assert (decode_one_jpeg()[8, 8] == 9).all()


def test_missing_decoder_warning_names_torchcodec(monkeypatch):
    monkeypatch.delattr("torchvision.io.decode_jpeg")
    monkeypatch.setitem(sys.modules, "torchcodec.decoders", None)
    with pytest.warns(UserWarning, match="install torchcodec"):
        assert decode_one_jpeg() is None
