import shutil

import pytest

from lipreading.enrollment.profile import Profile
from tests.support.phrases import create_cube, render_phrase

TEXTS = ("Ho sete", "<b>水</b>", "Turn me over")  # The index of each is its seed.


@pytest.fixture(scope="package")
def shared_profile(tmp_path_factory):
    """A profile of mouth crops with one example of each of `TEXTS`. Tests must not change it."""
    profile = Profile.open_or_create(tmp_path_factory.mktemp("profile"), crop="none")
    for seed, text in enumerate(TEXTS):
        profile.add_example(text, create_cube(render_phrase(seed)))
    return profile


@pytest.fixture
def profile(shared_profile, tmp_path):
    return Profile.open(shutil.copytree(shared_profile.path, tmp_path / "profile"))
