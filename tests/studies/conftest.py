import pytest

from jaxopts.studies import study


@pytest.fixture(autouse=True)
def thumbnails(monkeypatch):
    """A study's figures are drawn once, small, and with no layout, which takes seconds for each."""

    def save(figure, png, pdf):
        figure.set_layout_engine("none")
        figure.savefig(png, dpi=20)

    monkeypatch.setattr(study, "save", save)
