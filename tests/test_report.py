import html.parser

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_refused, cli

import jaxopts as jo
from jaxopts.analysis import summary
from jaxopts.analysis.statistics import Estimate
from jaxopts.reports import plots
from jaxopts.reports.comparison import Series, compare
from jaxopts.reports.style import styled

LABELS = ["=1+1", r"_<script>$\oops$"]
SPEC = {
    "steps": 300,
    "tasks": 6,
    "seeds": 2,
    "points": 10,
    "domain": {"name": "open-grid", "rows": 3, "cols": 3},
    "agent": {"alpha": [0.1, 0.5]},
    "options": [
        {"name": "none", "label": LABELS[0]},
        {"name": "small-world", "r": [0, 2], "label": LABELS[1]},
    ],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    jo.sweeps.run(SPEC, folder)
    result = cli("report", folder)
    assert result.returncode == 0 and LABELS[1] in result.stdout, result.stderr
    return folder


def test_each_figure_is_saved_in_both_formats(folder):
    for stem in ("curves", "score-agent.alpha", "score-options.r", "differences"):
        assert (folder / f"{stem}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"{stem}.pdf").read_bytes().startswith(b"%PDF")


def test_differences_are_paired_t_tests_over_the_drawn_tasks(folder):
    table, means = (
        pd.read_csv(folder / "differences.csv"),
        jo.sweeps.load(folder).total_reward.mean("seed"),
    )
    expected = stats.ttest_rel(means[1], means[0])
    assert len(table) == 15 and table.pairs[0] == 12
    assert [table.t[0], table.p[0]] == pytest.approx([*expected], rel=1e-4)


def test_the_curves_show_the_means_even_when_read_in_blocks(folder, monkeypatch):
    monkeypatch.setattr(summary, "_BLOCK_VALUES", 36)
    with styled():
        (axes,) = plots.learning_curves(summary.Summary(jo.sweeps.load(folder))).axes
    drawn = [line.get_ydata()[1:] for line in axes.lines]
    np.testing.assert_allclose(drawn, jo.sweeps.load(folder).curve.mean(["task", "seed"]), 1e-5)
    assert axes.get_legend().get_texts()[1].get_text().startswith(LABELS[1])


def test_labels_stay_text_and_the_page_needs_no_other_file(folder):
    assert pd.read_csv(folder / "table.csv").options[0] == "'=1+1"
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((folder / "report.html").read_text())
    assert set(LABELS) <= set(texts) and not {"script", "link", "a"} & {tag for tag, _ in tags}
    assert [found["src"][:5] for _, found in tags if "src" in found] == ["data:"] * 4


def test_logarithmic_axes_have_plain_labels():
    series = Series("a", [1e5, 1e7], [Estimate(20, 1, 9), Estimate(60, 1, 9)])
    with styled():
        figure = compare({"": [series]}, "x", "y", log="xy")
        figure.draw_without_rendering()
    (axes,) = figure.axes
    texts = {
        text.get_text() for text in axes.get_xticklabels() + axes.get_yticklabels(which="both")
    }
    assert {"1,000,000", "50"} <= texts and "$" not in "".join(texts)


def test_a_folder_without_a_sweep_is_refused(tmp_path):
    assert_refused(cli("report", tmp_path), "holds no sweep")
