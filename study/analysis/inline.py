"""Sentences and tables as the HTML that a notebook shows. A user's words stay words."""

import html

import pandas as pd


def shown(*parts: str | pd.DataFrame) -> str:
    """What is empty is left out."""
    pieces = [
        f"<p>{html.escape(part)}</p>"
        if isinstance(part, str)
        else part.to_html(index=False, na_rep="", float_format="{:.4g}".format, border=0)
        for part in parts
        if len(part)
    ]
    # Jupyter would take what is between two dollar signs for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(pieces)}</div>'
