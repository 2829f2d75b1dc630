"""The README and the manual: their outputs, their answers, their links and what they cover."""

import ast
import functools
import inspect
import operator
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fastlap as fl
from docs import pages
from docs.comparison import differences
from docs.pages import PAGES, ROOT
from fastlap.engine.results.diagnostics import Series
from support import public

DOCS = ROOT / "docs"


@functools.cache
def run(page):
    """The names that the page's examples leave, and their outcomes."""
    with pages.added_parts(page) as namespace:
        return namespace, list(pages.run(page, namespace))


def each_page_with_examples():
    for page in filter(pages.examples, PAGES):
        marks = [pytest.mark.checkout] if "```cython" in page.read_text(encoding="utf-8") else []
        yield pytest.param(page, id=str(page.relative_to(ROOT)), marks=marks)


@pytest.mark.parametrize("page", list(each_page_with_examples()))
def test_the_examples_print_and_draw_what_the_page_shows(page):
    faults = []
    for example, printed, figure in run(page)[1]:
        faults += differences(example["shown"] or "", printed)
        if example["picture"] and not figure:
            faults.append(f"Nothing drew {example['picture']}.")
    assert not faults, "\n".join([*faults, "If the change is meant, run make refresh-docs."])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_example_or_output_is_overlooked(page):
    text, found = page.read_text(encoding="utf-8"), pages.examples(page)
    assert len(re.findall(r"```py", text)) == len(found)
    assert text.count("```text") == sum(example["shown"] is not None for example in found)


SHOWN = """\
         mean    sd   2.5%  97.5%
b[1]    251.4  8.16  235.3  267.8
Family: Gaussian(), on 180 observations
P = 0.65, and 3404 in all
Importance sampling: 3404 effective draws of 4000, Pareto k -0.39.
"""


@pytest.mark.parametrize(
    ("old", "new", "agrees"),
    [
        ("251.4  8.16", "252.9 9.7", True),
        ("251.4", "253.3", False),
        ("8.16", "10.1", False),
        ("267.8", "270.9", True),
        ("267.8", "271.4", False),
        ("b[1]", "b[2]", False),
        ("180", "179", False),
        ("Gaussian", "Poisson", False),
        ("0.65", "0.68", True),
        ("0.65", "0.7", False),
        ("0.65", "-0.65", False),
        ("0.65", "nan", False),
        ("3404 effective draws of 4000, Pareto k -0.39", "6100 effective draws of 8000, Pareto k -0.1", True),
        ("k -0.39", "k 0.7", False),
        ("observations\n", "observations\nAnother line\n", False),
    ],
)
def test_a_wrong_output_would_be_noticed(old, new, agrees):
    assert (differences(SHOWN, SHOWN.replace(old, new)) == []) == agrees


@pytest.mark.checkout
def test_the_added_basis_family_and_sampler_give_right_answers():
    page = run(DOCS / "architecture.md")[0]
    low, high = page["by_sines"].band(x := np.linspace(0.1, 0.9, 9), 0.999)
    assert np.all((low < 6 * x * (1 - x)) & (6 * x * (1 - x) < high))
    waits, draws = page["waits"], page["run"]
    exact = stats.expon(scale=np.exp(waits.mean[0] + waits.mean[1] * page["x"])).logpdf(waits.model.response.y)
    assert_allclose(waits.log_likelihood(waits.mean)[0], exact)
    assert np.all(np.abs(waits.mean - [1, 0.5]) < 4 * waits.sd)
    assert np.all(np.abs(draws.mean - waits.mean) < 0.1 * waits.sd + 4 * draws.mcse_mean)
    assert np.all(np.abs(draws.sd - waits.sd) < 0.1 * waits.sd + 4 * draws.mcse_sd)


@pytest.fixture(scope="module")
def porting_page():
    return run(DOCS / "guides" / "from_other_libraries.md")[0]


@pytest.mark.parametrize("result", ["post", "labelled"])
def test_the_port_by_one_line_is_compiled_and_keeps_the_promise(porting_page, result):
    page, post = porting_page, porting_page[result]
    assert post.model.compiled
    # The exact posterior, by the midpoint rule on a grid whose edges hold no mass.
    axes = np.linspace(20, 65, 60), np.linspace(3, 18, 60), np.linspace(0.05, 9, 60)
    activity, half_life, background = np.meshgrid(*axes, indexing="ij", sparse=True)
    log_density = -activity / 100 + np.log(background) - background / 5
    for minute, count in zip(page["minutes"], page["counts"], strict=True):
        rate = background + activity * 0.5 ** (minute / half_life)
        log_density = log_density + count * np.log(rate) - rate
    mass = special.softmax(log_density)
    for index, axis in enumerate(axes):
        marginal = np.moveaxis(mass, index, 0).sum(axis=(1, 2))
        assert max(marginal[0], marginal[-1]) < 1e-5
        mean = marginal @ axis
        sd = np.sqrt(marginal @ (axis - mean) ** 2)
        assert abs(post.mean[index] - mean) < 0.1 * sd
        assert abs(post.sd[index] / sd - 1) < 0.1


def test_the_porting_pages_metropolis_loop_agrees_with_its_port(porting_page):
    draws, post = porting_page["metropolis"](4000), porting_page["post"]
    errors = np.array([Series(column[None]).mcse_mean() for column in draws.T])
    assert np.all(np.abs(draws.mean(axis=0) - post.mean) < 4 * errors + 0.1 * post.sd)


def test_every_step_to_the_built_in_model_gives_the_same_posterior():
    page = run(DOCS / "guides" / "kernels.md")[0]
    assert fl.Custom(page["logp"], np.zeros(32)).compiled
    prototype = page["run_prototype"]()
    errors = np.array([(Series(column[None]).mcse_mean(), Series(column[None]).mcse_sd()) for column in prototype.T]).T
    for step in ("run_with_kernels", "run_custom", "run_built_in"):
        draws = page[step]()
        differences = np.array([draws.mean(axis=0) - prototype.mean(axis=0), draws.std(axis=0) - prototype.std(axis=0)])
        assert np.all(np.abs(differences) < 4.5 * np.sqrt(2) * errors)  # 192 comparisons


def test_every_public_call_documents_its_parameters_and_its_result():
    calls = {}
    for title, entries in public.sections().items():
        for name, entry in entries.items():
            if public.is_called_by_users(title, entry):
                calls[name] = entry
            calls |= {f"{name}.{label}": one for label, one in public.members(entry) if inspect.isfunction(one)}
    faults = []
    for name, call in calls.items():
        parts, signature = public.docstring_sections(call), inspect.signature(call)
        heads = [head.partition(" :")[0] for head, _ in public.fields(parts.get("Parameters", ""))]
        documented = {one.strip(" *") for head in heads for one in head.split(",") if one}
        if documented != set(signature.parameters) - {"self"}:
            faults.append(f"{name}: Parameters")
        if inspect.isfunction(call) and signature.return_annotation is not None and "Returns" not in parts:
            faults.append(f"{name}: Returns")
    assert len(calls) > 100
    assert faults == []


def test_the_api_reference_lists_every_public_name():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("reference/api*.md"))
    listed = {operator.attrgetter(name)(fl) for name in re.findall(r"\.\. auto\w+:: fastlap\.([\w.]+)", text)}
    assert listed == {entry for entries in public.sections().values() for entry in entries.values()}


def test_the_guide_to_errors_quotes_the_source_and_covers_every_message():
    rows = re.findall(r'^\| (".*?") \|', (DOCS / "guides" / "errors.md").read_text(encoding="utf-8"), re.MULTILINE)
    phrases = [phrase for row in rows for phrase in re.findall(r'"([^"]+)"', row)]
    texts, unexplained = [], []
    for path in Path(fl.__file__).parent.rglob("*.py"):
        if not re.search("InferenceError|refusal|shortfall|funnel", source := path.read_text(encoding="utf-8"), re.I):
            continue
        texts.append(words_in(tree := ast.parse(source)))
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "InferenceError":
                # A message with few words of its own is put together from others.
                message = words_in(node.args[0])
                if len(message.split()) > 12 and not any(phrase in message for phrase in phrases):
                    unexplained.append(message)
    assert len(phrases) > 40
    assert [phrase for phrase in phrases if not any(phrase in text for text in texts)] == []
    assert unexplained == []


def words_in(tree):
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return " ".join(value for value in constants if isinstance(value, str))


def links(page):
    """The file and the anchor of each."""
    for link in re.findall(r"\]\(((?!http)[^)]+)\)", prose(page)):
        target, _, anchor = link.partition("#")
        yield (page.parent / target).resolve() if target else page, anchor


@pytest.mark.checkout
def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in links(page):
            assert path.exists(), (page, path)
            headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page, path, anchor)


def test_the_index_links_every_page_and_every_picture_is_shown():
    assert {path for path, _ in links(DOCS / "index.md")} == set(PAGES) - {ROOT / "README.md", DOCS / "index.md"}
    assert set(DOCS.glob("pictures/*")) <= {path for page in PAGES for path, _ in links(page)}


def test_every_page_that_the_code_names_exists():
    folders = Path(fl.__file__).parent, ROOT / "benchmarks", ROOT / "examples", ROOT / "tests"
    sources = (path.read_text(encoding="utf-8") for folder in folders for path in folder.rglob("*.py"))
    named = {name for source in sources for name in re.findall(r"docs/[\w/]+\.md", source)}
    assert len(named) > 5
    assert [name for name in named if not (ROOT / name).exists()] == []


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
