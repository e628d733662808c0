"""The manual stays in step with the product."""

import re
from pathlib import Path

import pandas as pd
import pytest
import yaml

from mlflow_imbalance.cli.main import commands
from mlflow_imbalance.components.registry import SECTIONS
from support import gaussian_table, search

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def is_named(name, text):
    return re.search(rf"`{re.escape(name)}(?![\w-])", text)


def test_the_reference_names_every_command_and_option_of_tune():
    text = (ROOT / "docs" / "reference.md").read_text()
    options = [name for each in commands.commands["tune"].params for name in each.opts[:1]]
    assert [name for name in [*commands.commands, *options[1:]] if not is_named(name, text)] == []


def test_every_component_and_setting_is_described():
    text = (ROOT / "docs" / "search-spaces.md").read_text()
    components = {k: v for _, built_in, _ in SECTIONS.values() for k, v in built_in.items()}
    names = [*components, *(name for each in components.values() for name in each.settings)]
    assert [name for name in names if not is_named(name, text)] == []


def code_blocks(heading):
    section = (ROOT / "docs" / "architecture.md").read_text().split(f"## {heading}")[1]
    return dict(re.findall(r"```(\w+)\n(.*?)```", section.partition("\n## ")[0], re.DOTALL))


def test_the_architecture_pages_feature_step_runs(tmp_path, monkeypatch):
    blocks = code_blocks("How to add a feature step")
    (tmp_path / "my_features.py").write_text(blocks["python"])
    monkeypatch.syspath_prepend(tmp_path)
    space = yaml.safe_load(blocks["yaml"])
    table = gaussian_table(1500, 0.1, shift=0)
    table["target"] = (table["x0"] * table["x1"] > 1).astype(int)

    fitted = search(table, search_space=space, cv=2, sampler="grid", trials=2)

    assert fitted.best_params_["features"] == "product"
    assert fitted.metrics_["test/roc_auc"] > 0.95


def test_the_files_that_the_architecture_page_names_exist():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text())
    folders = ROOT, ROOT / "plugin" / "mlflow_imbalance"
    assert len(named) > 20
    assert [name for name in named if not any((each / name).exists() for each in folders)] == []


@pytest.mark.parametrize("classes", [2, 3])
def test_the_architecture_pages_resampler_runs(classes, tmp_path, monkeypatch):
    blocks = code_blocks("How to add a resampler")
    (tmp_path / "my_components.py").write_text(blocks["python"])
    monkeypatch.syspath_prepend(tmp_path)
    space = yaml.safe_load(blocks["yaml"])
    del space["resamplers"]["none"]
    table = gaussian_table(600, 0.1, shift=3)
    if classes == 3:
        table.loc[table["x1"] > 1.3, "target"] = 2

    fitted = search(table, search_space=space, cv=2)

    assert list(pd.DataFrame(fitted.cv_results_)["param_resampler"]) == ["near_miss"]
    assert fitted.metrics_["test/roc_auc"] > 0.8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
