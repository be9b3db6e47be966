import io

import numpy as np
import pytest
from PIL import Image

from tests.scenes import cloud, ring
from vggd_ns import render


def test_a_render_prints_as_one_line_and_shows_its_views_in_a_notebook():
    drawn = render(cloud(), ring(4, 32, 48))
    assert repr(drawn) == "Render(4 views of 32 x 48 on cpu)"
    picture = np.asarray(Image.open(io.BytesIO(drawn._repr_png_()))) / 255
    assert picture.shape == (64, 144, 3) and not picture[32:, 48:].any()
    assert picture[32:, :48] == pytest.approx(drawn.rgb[3].permute(1, 2, 0).numpy(), abs=0.003)
