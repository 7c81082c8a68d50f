from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

from kinlore.api.films import Video
from kinlore.base.errors import InputError
from kinlore.base.outputs import write_output


def test_a_video_has_every_frame_and_replaces_only_its_own_kind():
    with closing(Video(fps=5)) as video:
        for shade in (0, 100, 200):
            video.add(np.full((3, 13, 3), shade))
        video.add(np.full((481, 7), 50))
        video.end_episode()
        data = video.finish()
    for _ in range(2):
        write_output(file := Path("run.mp4"), "video", data)
    about, *frames = imageio_ffmpeg.read_frames(file)
    assert (about["size"], about["fps"], len(frames)) == ((468, 108), 5, 8)
    assert [frame[0] for frame in frames[:3]] == pytest.approx([0, 100, 200], abs=4)
    file.write_bytes(data.replace(b"kinlore", b"holiday"))
    with pytest.raises(InputError, match="not a video that watch recorded"):
        write_output(file, "video", data)
