"""Frames and Series keep their own meaning: labels are aligned, and reductions skip NaN."""

import math

import numpy as np
import pytest
from scipy import special, stats

from fastlap.custom.recording.record import NotRecordable
from support.recording import assert_replays, recorded

pd, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")

START = [0.43, 1.27, -0.6]
COLUMNS = {
    "x": np.linspace(0.1, 2, 11),
    "y": np.cos(np.arange(11)),
    "gaps": np.where(np.arange(11) % 4 == 0, np.nan, np.arange(11) / 5),
    "g": np.arange(11) % 3,
    "label": list("abcabcabcab"),
}
NAMES = {"np": np, "pd": pd, "math": math, "special": special, "stats": stats, "polars": polars}

CASES = [
    "((df.y - v[0] - v[1] * df['x']) ** 2).sum()",
    "df[['x', 'y']].values.dot(v[:2]) + df[['x', 'y']] @ v[:2] + df[['x', 'y']].dot(v[1:]) + np.dot(df[['x']], v[:1])",
    "v[df.g] + v[df.g.values] * df.x + v[df.label.astype('category').cat.codes]",
    "v[0] * df.loc[df.label == 'a', 'x'].sum() + df.loc[13, 'y'] * v[1] + (v[0] * df.x).iloc[2] + (v[1] * df.x)[12]",
    "(v[0] * df.gaps).sum() + np.sum(df.gaps * v[1]) + np.mean(np.exp(v[2] * df.gaps)) + (df.gaps - v[0]).max()",
    "(v[0] * df.gaps).std() + np.std(v[0] * df.gaps) + np.var(df.x * v[1], ddof=1) + (df.gaps + v[0]).prod()",
    "np.log(df.y + v[0]).sum()",
    "(v[0] * df.x + df.y.iloc[::-1]).values",
    "(df.x.iloc[3:] * v[0] - np.exp(df.y.iloc[:8] * v[1])).fillna(v[2])",
    "np.add(v[0] * df.x, df.y.sort_values()).values + (v[0] * df.x).dot(df.y.iloc[::-1])",
    "(df[['x', 'y']] * pd.Series(v[:2], index=['y', 'x'])).sum(axis=1) + df[['x', 'y']] @ pd.Series(v[:2], ['y', 'x'])",
    "(df[['x', 'gaps']] * v[:2]).sum() + df[['x', 'gaps']].mul(v[0] * df.y, axis=0).mean()",
    "(v[0] * df.gaps).cumsum().fillna(0) + (v[1] * df.x).diff().fillna(1) + (v[2] * df.y).shift(2, fill_value=0).abs()",
    "(v[0] * df.x).clip(0.2, 0.7) + df.y.clip(lower=v[2]) + df.x.where(df.y > v[0], v[1]) + df.x.pow(v[0])",
    "np.where(df.x > v[0], v[1], df.y) + (df.x > v[0]).astype(float) + ((df.x > v[0]) & (df.y < 0)).sum()",
    "stats.norm.logpdf(df.y, v[0] * df.x, v[1]).sum() + special.expit(v[0] * df.gaps).sum() + sum(df.x * v[0])",
    "df.y[df.x > v[0]].sum() + (v[0] * df.x)[df.g == 1].sum() + (v[0] * df.gaps).dropna().values.sum()",
    "sum(math.exp(v[0] * row.x) for row in df.itertuples()) + sum(v[1] * row['y'] for _, row in df.iterrows())",
    "sum((v[g] * part.x).sum() for g, part in df.groupby('g'))",
    "df.apply(lambda row: math.exp(v[0] * row.x), axis=1).sum() + df.x.map(lambda x: v[1] * x)",
    "(v[2] * df.x).apply(math.exp)",
    "(v[0] * df.gaps).groupby(df.label).sum() + df.assign(mu=np.exp(v[1] * df.x)).groupby('label')['mu'].mean()",
    "(v[0] * df.gaps).groupby(df.g).transform('mean') + (v[1] * df.gaps).median() + (v[2] * df.x).to_dict()[12]",
    "((df.y - df[['x', 'gaps']] @ v[:2]) ** 2).sum()",
    "pd.concat([df.x * v[0], df.gaps], axis=1).sum(axis=1) + (df.x * v[0]).between(0.2, 0.7) + df.x.gt(v[0]) * v[1]",
    "df.assign(mu=lambda d: v[0] * d.x, r=lambda d: d.y - d.mu).r.to_numpy()",
    "pd.DataFrame({'a': v[0] * df.x, 'b': df.y}).prod(axis=1) + df.label.map(dict(zip('abc', v)))",
    "df.label.map(pd.Series(v, list('cab'))) + pd.Series(v, list('cab'))[df.label].values",
    "v[0] * df.index + np.column_stack([v[0] * df.x, df.y]) @ v[:2] + len(df) + isinstance(df.x * v[0], pd.Series)",
    "((pl['y'] - v[0] * pl['x']) ** 2).sum() + (pl['x'] * v[1]).exp().mean() + pl.select('x', 'y').to_numpy() @ v[:2]",
    "v[pl['g']] + np.log(pl['x'] * v[1]).to_numpy() + pl.filter(polars.col('g') == 1)['x'].to_numpy().sum()",
]


def frame():
    return pd.DataFrame(COLUMNS, index=np.arange(10, 21))


@pytest.mark.parametrize("case", CASES)
def test_it_replays(case):
    function = eval(f"lambda v, df, pl: np.asarray({case})", NAMES)
    assert_replays(function, START, (frame(), polars.DataFrame(COLUMNS)), spread=0.005)


def test_a_column_that_the_function_assigns_stays_out_of_the_users_frame():
    def function(v, df):
        df["mu"] = v[0] * df.x
        df.loc[df.g == 1, "mu"] = v[1]
        df["mu"] += df.y
        return (df.mu**2).sum()

    df, expected = frame(), frame()
    assert_replays(function, START, (frame(),))
    recorded(function, START, (df,))
    function(np.array(START), expected)
    pd.testing.assert_frame_equal(df, expected)


@pytest.mark.parametrize(
    "case",
    ["(v[0] * df.x).rolling(2).sum().sum()", "(v[0] * df.x).rank().sum()", "df.assign(mu=v[0]).values[0, -1] * 2"],
)
def test_pandas_never_computes_with_cells(case):
    with pytest.raises(NotRecordable, match="Take plain arrays"):
        recorded(eval(f"lambda v, df: {case}"), START, (frame(),))
