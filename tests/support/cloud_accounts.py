"""Fixtures for the stand-ins of AWS, its money APIs and Google Cloud."""

import pytest

from tests.support.aws_clouds import aws_cloud
from tests.support.google import google_cloud
from tests.support.money import money_cloud


@pytest.fixture
def cloud():
    with aws_cloud() as running:
        yield running


@pytest.fixture
def google():
    with google_cloud() as running:
        yield running


@pytest.fixture
def money():
    with money_cloud() as running:
        yield running
