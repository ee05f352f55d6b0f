import numpy as np
import pytest

from tfp_setflow.data import procedural


def area(triangles):
    a, b, c = triangles.transpose(1, 0, 2)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2


def test_an_upright_post_is_a_box():
    box = procedural.post((1, 1, 0), (1, 1, 5), 2, 3)
    assert area(box) == pytest.approx(2 * (2 * 3 + 2 * 5 + 3 * 5))
    assert [box.min(axis=(0, 1)).tolist(), box.max(axis=(0, 1)).tolist()] == [[0, -0.5, 0], [2, 2.5, 5]]


def test_a_turned_rectangle_is_a_cylinder():
    assert area(procedural.lathe([(0, 0), (1, 0), (1, 3), (0, 3)])) == pytest.approx(2 * np.pi + 6 * np.pi, rel=0.02)


def test_a_wing_has_two_trapezoid_sides():
    assert area(procedural.wing((0, 0, 0), (-1, 4, 0), 2, 1)) == pytest.approx(2 * 4 * (2 + 1) / 2, rel=0.01)
