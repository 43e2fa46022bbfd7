"""Packages a template, its JavaScript modules, its data and plotly.js as one offline HTML file.

Browsers load no module from a `file:` URL, so an inline import map resolves each `#report/...` specifier to
a `data:` URL. A script must satisfy both Content-Security-Policy tags of `base.html`:

1. Inline scripts need a listed hash, and the only other script source is `data:`, so nothing uses the
   network.
2. Every script except plotly.js needs the nonce, which imports inherit from the entry script. This blocks a
   `data:` script in injected markup.
"""

import base64
import hashlib
import json
import zlib
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import jinja2

type PageName = Literal["run", "sweep"]

_SPECIFIER_PREFIX = "#report"
"""`imports` in package.json maps the same prefix to `assets`, for the type checker."""


def render_page(page_name: PageName, data: object, **template_context: object) -> str:
    """Render `assets/PAGE_NAME.html`, whose entry module `assets/PAGE_NAME/main.js` receives `data`."""
    import_map = _build_import_map(page_name)
    entry_script = f'import "{_SPECIFIER_PREFIX}/{page_name}/main.js";'
    compressed_plotly, plotly_hash = _load_plotly()
    return _TEMPLATES.get_template(f"{page_name}.html").render(
        template_context,
        style=_read_asset("style.css"),
        import_map=import_map,
        entry_script=entry_script,
        script_hashes=(_compute_hash(import_map.encode()), _compute_hash(entry_script.encode())),
        plotly_hash=plotly_hash,
        # A static file has no fresh random nonce, but text in the template cannot contain its own hash.
        nonce=_compute_hash(ascii(template_context).encode()),
        compressed_plotly=compressed_plotly,
        compressed_data=_compress_content(json.dumps(data, separators=(",", ":"), allow_nan=False).encode()),
    )


@cache
def _read_asset(relative_path: str) -> str:
    return (files(__package__) / "assets" / relative_path).read_text(encoding="utf-8")


@cache
def _build_import_map(page_name: PageName) -> str:
    """Return the JSON of an import map that embeds the modules in `assets/common` and `assets/PAGE_NAME`."""
    module_paths = sorted(
        f"{directory}/{file.name}"
        for directory in ("common", page_name)
        for file in (files(__package__) / "assets" / directory).iterdir()
        if file.name.endswith(".js") and not file.name.startswith(".")
    )
    return json.dumps(
        {"imports": {f"{_SPECIFIER_PREFIX}/{path}": _encode_module(path) for path in module_paths}}
    )


def _encode_module(relative_path: str) -> str:
    """Return the module as a `data:` URL. `sourceURL` gives it a readable name in stack traces."""
    source = f"{_read_asset(relative_path)}//# sourceURL={relative_path}\n"
    return f"data:text/javascript;base64,{base64.b64encode(source.encode()).decode()}"


@cache
def _load_plotly() -> tuple[str, str]:
    """Return the compressed bundle and its hash. Locating the package is faster than importing it."""
    package_spec = find_spec("plotly")
    if package_spec is None or package_spec.origin is None:
        raise ModuleNotFoundError("writing a report requires the package plotly", name="plotly")
    bundle = Path(package_spec.origin).with_name("package_data").joinpath("plotly.min.js").read_bytes()
    return _compress_content(bundle), _compute_hash(bundle)


def _compress_content(content: bytes) -> str:
    """The fastest zlib level halves the page. Base64 also prevents user text from closing a tag."""
    return base64.b64encode(zlib.compress(content, level=1)).decode()


def _compute_hash(content: bytes) -> str:
    """Return the SHA-256 in base64, the encoding that a Content-Security-Policy requires."""
    return base64.b64encode(hashlib.sha256(content).digest()).decode()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FunctionLoader(_read_asset),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
