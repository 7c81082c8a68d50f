"""Turn an environment's pictures into an animated GIF or an MP4 video."""

import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from kinlore.base.errors import InputError, WorkError

_MOST_GIF_FRAMES = 600
_LONGEST_GIF_SIDE, _SHORTEST_GIF_SIDE, _SHORTEST_VIDEO_SIDE = 480, 160, 480
_END_PAUSE_MS = 800
_SHORTEST_FRAME_MS = 20  # Browsers slow a shorter one to 100 ms.


class Gif:
    """It is kept small, and a long episode is sped up."""

    def __init__(self, fps: float, episodes: int) -> None:
        self.stride = 1  # Steps for each frame.
        self._delay_ms = max(1000 / fps, _SHORTEST_FRAME_MS)
        self._most_shots = _MOST_GIF_FRAMES // episodes
        self._shots: list[Image.Image] = []  # Of this episode.
        self._frames: list[Image.Image] = []
        self._delays: list[float] = []

    def add(self, pixels: Any) -> None:
        if len(self._shots) > self._most_shots:
            self._shots, self.stride = self._shots[::2], self.stride * 2
        image = _image(pixels, _SHORTEST_GIF_SIDE)
        image.thumbnail((_LONGEST_GIF_SIDE, _LONGEST_GIF_SIDE))
        self._shots.append(image.quantize(method=Image.Quantize.FASTOCTREE))

    def end_episode(self) -> None:
        self._frames += self._shots
        self._delays += [self._delay_ms] * (len(self._shots) - 1) + [_END_PAUSE_MS]
        self._shots, self.stride = [], 1

    def finish(self) -> bytes:
        file, (first, *rest) = io.BytesIO(), self._frames
        first.save(file, "GIF", save_all=True, append_images=rest, duration=self._delays, loop=0)
        return file.getvalue()

    def close(self) -> None:
        self._frames.clear()


class Video:
    """It has every step at full size, so frames go to FFmpeg as they come."""

    stride = 1

    def __init__(self, fps: float) -> None:
        self._fps, self._folder = fps, tempfile.TemporaryDirectory()
        self._file = Path(self._folder.name, "video.mp4")
        self._writer: Any = None

    def add(self, pixels: Any) -> None:
        image = _image(pixels, _SHORTEST_VIDEO_SIDE)
        if self._writer is None:
            self._start(image.width + image.width % 2, image.height + image.height % 2)
        if image.size != self._size:
            image = ImageOps.pad(image, self._size)
        self._last = image.tobytes()
        self._writer.send(self._last)

    def _start(self, *size: int) -> None:
        """H.264 needs sides of even length."""
        import imageio_ffmpeg

        self._size = size[0], size[1]
        # The comment tells a recording from a video of the user's, and faststart puts it first.
        options = ["-metadata", "comment=kinlore watch", "-movflags", "+faststart", "-crf", "20"]
        self._writer = imageio_ffmpeg.write_frames(
            str(self._file), size, fps=self._fps, codec="libx264", quality=None,
            macro_block_size=1, output_params=[*options, "-preset", "veryfast"],
        )  # fmt: skip
        self._writer.send(None)

    def end_episode(self) -> None:
        for _ in range(round(self._fps * _END_PAUSE_MS / 1000)):
            self._writer.send(self._last)

    def finish(self) -> bytes:
        self._writer.close()
        if not self._file.exists() or not (video := self._file.read_bytes()):
            raise WorkError("FFmpeg wrote no video.")
        return video

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._folder.cleanup()


def _image(pixels: Any, shortest_side: int) -> Image.Image:
    if np.ndim(pixels) not in (2, 3):
        raise InputError("For watch, the environment's render() must return an RGB image.")
    image = Image.fromarray(np.asarray(pixels).astype(np.uint8)).convert("RGB")
    if (zoom := shortest_side // max(image.size)) > 1:
        image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    return image
