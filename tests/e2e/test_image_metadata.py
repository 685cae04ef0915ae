"""Orientation wherever Pillow finds it, PNG files from careless writers, and files whose structure
would make a reader slow. The model hands its input back."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
from onnx_models import QUICKLY
from pictures import adam7_rows, exif, png_by_hand, png_chunk, predict, saved, scene
from PIL import Image, ImageOps
from wire import decode

SIDE = 24
SCENE = scene(SIDE, SIDE)
PIXELS = np.asarray(SCENE)
JPEG, PNG = saved(SCENE, "JPEG"), saved(SCENE, "PNG")
HEADER, END = PNG[:33], PNG[-12:]
XMP_KEY, RAW_KEY = b"XML:com.adobe.xmp", b"Raw profile type exif"


@pytest.fixture(scope="module")
def mirror(convd, tmp_path_factory):
    path = tmp_path_factory.mktemp("mirror") / "m.json"
    port = {"name": "x", "shape": [3, SIDE, SIDE], "scale": 1, "resize": "none"}
    path.write_text(json.dumps({"inputs": [port], "layers": [{"op": "relu"}]}))
    with convd.serve(path, *QUICKLY, "--max-batch", 1, "--precision", "fp32") as server:
        yield server


def seen(server, file):
    return decode(predict(server, "m", file))["output"][0].transpose(1, 2, 0)


def xmp(turn):
    return b'<rdf:Description tiff:Make="x" tiff:Orientation="%d"/>' % turn


def tiff(turn):
    """An EXIF block, which has no orientation if turn is None."""
    tags = Image.Exif() if turn is None else exif(turn)
    tags[0x10F] = "a maker whose name fills more than one line of hexadecimal"
    return tags.tobytes()[6:]


def raw_profile(block):
    return b"\nexif\n%8d\n%s\n" % (len(block), block.hex("\n", -36).encode())


def segment(data):
    return b"\xff\xe1" + struct.pack(">H", len(data) + 2) + data


def xmp_segment(text):
    return segment(b"http://ns.adobe.com/xap/1.0/\0" + text)


def exif_segment(block):
    return segment(b"Exif\0\0" + block)


def jpeg_with(*segments):
    return JPEG[:2] + b"".join(segments) + JPEG[2:]


def png_with(first=b"", last=b""):
    return HEADER + first + PNG[33:-12] + last + END


TEXTS = {
    "tEXt": lambda key, text: png_chunk(b"tEXt", key + b"\0" + text),
    "zTXt": lambda key, text: png_chunk(b"zTXt", key + b"\0\0" + zlib.compress(text)),
    "iTXt": lambda key, text: png_chunk(b"iTXt", key + b"\0\0\0en\0k\0" + text),
    "packed iTXt": lambda key, text: png_chunk(b"iTXt", key + b"\0\1\0\0\0" + zlib.compress(text)),
}
plain = TEXTS["tEXt"]
TURNED = {
    "xmp attribute": (jpeg_with(xmp_segment(xmp(6))), 6),
    "xmp element": (jpeg_with(xmp_segment(b"<tiff:Orientation>8</tiff:Orientation>")), 8),
    "xmp of 9": (jpeg_with(xmp_segment(xmp(9))), 1),
    "the last xmp": (jpeg_with(xmp_segment(xmp(2)), xmp_segment(xmp(3))), 3),
    "exif beats xmp": (jpeg_with(xmp_segment(xmp(6)), exif_segment(tiff(3))), 3),
    "upright exif beats xmp": (jpeg_with(exif_segment(tiff(1)), xmp_segment(xmp(6))), 1),
    "exif of 0 beats xmp": (jpeg_with(exif_segment(tiff(0)), xmp_segment(xmp(6))), 1),
    "exif without the tag": (jpeg_with(exif_segment(tiff(None)), xmp_segment(xmp(5))), 5),
    "exif in two segments": (jpeg_with(exif_segment(tiff(7)[:12]), exif_segment(tiff(7)[12:])), 7),
    "exif marked twice": (jpeg_with(exif_segment(b"Exif\0\0" + tiff(4))), 4),
    "exif as text": (png_with(plain(b"exif", tiff(6))), 6),
    "marked eXIf": (png_with(png_chunk(b"eXIf", b"Exif\0\0" + tiff(6))), 6),
    "the last eXIf": (png_with(png_chunk(b"eXIf", tiff(2)), png_chunk(b"eXIf", tiff(3))), 3),
    "eXIf beats a profile": (
        png_with(png_chunk(b"eXIf", tiff(2)), plain(RAW_KEY, raw_profile(tiff(3)))),
        2,
    ),
    "a profile beats xmp": (
        png_with(plain(RAW_KEY, raw_profile(tiff(3))), plain(XMP_KEY, xmp(6))),
        3,
    ),
    "another keyword": (png_with(plain(b"Comment", xmp(6))), 1),
    "damaged text": (png_with(png_chunk(b"zTXt", XMP_KEY + b"\0\0nonsense")), 1),
    "cut text": (png_with(png_chunk(b"iTXt", XMP_KEY + b"\0\1")), 1),
} | {
    f"{key.decode()} in {kind}, {place}": (png_with(**{place: chunk(key, text)}), turn)
    for kind, chunk in TEXTS.items()
    for key, text, turn in [(XMP_KEY, xmp(6), 6), (RAW_KEY, raw_profile(b"Exif\0\0" + tiff(8)), 8)]
    for place in ("first", "last")
}


@pytest.mark.parametrize("kind", TURNED)
def test_orientation_is_pillows(mirror, kind):
    file, turn = TURNED[kind]
    assert predict(mirror, "m", file).json()["preprocessing"][0]["orientation"] == turn
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    np.testing.assert_array_equal(seen(mirror, file), upright)


def unfiltered(pixels):
    return b"".join(b"\0" + row.tobytes() for row in pixels)


def with_crcs(file, crc, *kinds):
    at = 8
    while at < len(file):
        end = at + 12 + int.from_bytes(file[at : at + 4], "big")
        if not kinds or file[at + 4 : at + 8] in kinds:
            file = file[: end - 4] + crc + file[end:]
        at = end
    return file


def png_of(*pieces):
    return HEADER + b"".join(png_chunk(b"IDAT", piece) for piece in pieces) + END


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


ZERO, WRONG = bytes(4), b"oops"
STORED = zlib.compress(unfiltered(PIXELS), 0)
REPEATING = np.tile(PIXELS[:6], (4, 1, 1))  # its matches reach back over 256 bytes
PALETTE = SCENE.quantize(4)
INDEXED = saved(PALETTE, "PNG", bits=2)
INTERLACED = png_by_hand(SIDE, SIDE, 8, 2, adam7_rows(PIXELS), interlaced=True)
SOUND = {
    "too small a window": (
        png_of(b"\x08\x1d" + zlib.compress(unfiltered(REPEATING))[2:]),
        REPEATING,
    ),
    "a wrong data CRC": (with_crcs(PNG, WRONG, b"IDAT"), PIXELS),
    "every CRC wrong": (with_crcs(png_with(plain(b"a", b"b")), WRONG), PIXELS),
    "interlaced": (with_crcs(INTERLACED, WRONG), PIXELS),
    "a chunk for each byte": (with_crcs(png_of(*(bytes([b]) for b in STORED)), ZERO), PIXELS),
    "a palette without CRCs": (with_crcs(INDEXED, ZERO), PALETTE.convert("RGB")),
    "a row too many": (png_of(zlib.compress(unfiltered([*PIXELS, PIXELS[0]]))), PIXELS),
    "a long text": (png_with(plain(b"Comment", bytes(9 << 20))), PIXELS),
}


@pytest.mark.parametrize("kind", SOUND)
def test_sound_pixels_are_taken(mirror, kind):
    file, pixels = SOUND[kind]
    np.testing.assert_array_equal(seen(mirror, file), pixels)


BAD = flipped(STORED, 500)
DAMAGED = {
    "a flipped pixel": flipped(png_of(STORED), 500),
    "under a fresh CRC": png_of(BAD),
    "with the Adler-32 apart": png_of(BAD[:-4], BAD[-4:]),
    "with the Adler-32 in pieces": with_crcs(png_of(BAD[:-4], BAD[-4:-2], BAD[-2:]), ZERO),
    "with no Adler-32": with_crcs(png_of(BAD[:-4]), WRONG),
    "a flipped palette": flipped(INDEXED, INDEXED.index(b"PLTE") + 5),
    "a flipped header": HEADER[:-4] + WRONG + png_of(zlib.compress(unfiltered(PIXELS) * 2))[33:],
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_damaged_pixels_are_refused(mirror, kind):
    reply = predict(mirror, "m", DAMAGED[kind])
    assert (reply.status, "cannot read the PNG" in reply.json()["error"]) == (400, True)


def test_a_jpeg_cut_in_its_metadata_is_refused(mirror):
    for length in 4, 5, 6, 20:
        reply = predict(mirror, "m", jpeg_with(exif_segment(tiff(6)))[:length])
        assert "JPEG file is cut off" in reply.json()["error"]


def test_a_million_segments_are_read(mirror):
    """A reader that is quadratic in them would need an hour."""
    file = jpeg_with(segment(b"") * 10**6, exif_segment(b"") * 10**5, exif_segment(tiff(3)))
    np.testing.assert_array_equal(seen(mirror, file), seen(mirror, JPEG)[::-1, ::-1])


def test_only_the_text_that_counts_is_inflated(mirror):
    """Together these hold 40 GiB."""
    bombs = TEXTS["zTXt"](XMP_KEY, bytes(16 << 20)) * 2500 + plain(XMP_KEY, xmp(3))
    np.testing.assert_array_equal(seen(mirror, png_with(bombs)), PIXELS[::-1, ::-1])


def test_endless_data_after_the_last_row_is_refused(mirror):
    packer = zlib.compressobj()
    start = packer.compress(unfiltered(PIXELS)) + packer.flush(zlib.Z_FULL_FLUSH)
    zeros = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    assert "far more data" in predict(mirror, "m", png_of(start + zeros * 9999)).json()["error"]
