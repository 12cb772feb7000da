"""Personalise a campaign: choose a recipient's variant, and fill in its templates.

Templates come from tenants, so they are not trusted. They see strings and nothing else, can load nothing,
and run on a ration of fuel that counts steps and bytes. `template_bounds` refuses what fuel would not stop.
Global functions are taken away, since with `namespace` a value can be made to hold itself, and so are the
methods of Python's strings, since `format` pads without paying.
"""

from bisect import bisect
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from itertools import accumulate

import minijinja

from ecluse.mail.content import Campaign, Variant, Wording
from ecluse.mail.template_bounds import Bounds
from ecluse.terms import EcluseError

MAX_OUTPUT = 2_000_000  # Characters.
MAX_HEADER_OUTPUT = 10_000
FUEL = 50_000

EMAIL, UNSUBSCRIBE_URL = "email", "unsubscribe_url"  # The variables that no list has to supply.

# Failures that no recipient's values would mend.
_FAULTS = ("Unknown", "OutOfFuel")


class TemplateError(EcluseError):
    def __init__(self, field: str, cause: str, *, from_values: bool = False) -> None:
        super().__init__(f"{field}: {cause}")
        self.from_values = from_values  # Another recipient's values might work.


def variant_number(campaign_name: str, weights: Sequence[int], address: str) -> int:
    """The same on every host and at every attempt."""
    if len(weights) == 1:
        return 0
    digest = blake2b(f"{campaign_name}\0{address.lower()}".encode(), digest_size=8).digest()
    return bisect(list(accumulate(weights)), int.from_bytes(digest) % sum(weights))


def variant_for(campaign: Campaign, address: str) -> Variant:
    weights = [variant.weight for variant in campaign.variants]
    return campaign.variants[variant_number(campaign.name, weights, address)]


class Templates:
    """A campaign, compiled."""

    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign
        bounds = Bounds()
        self._variants = {variant.name: _CompiledVariant(variant, bounds) for variant in campaign.variants}
        used = frozenset[str]().union(*(variant.names for variant in self._variants.values()))
        self.uses_unsubscribe_url = UNSUBSCRIBE_URL in used
        self.names = used - {EMAIL, UNSUBSCRIBE_URL}  # What each recipient's variables must hold.

    def render(self, address: str, variables: Mapping[str, str], unsubscribe_url: str = "") -> Wording:
        # Our own URL needs no escaping, which would turn each of its slashes into an entity.
        values = {**variables, EMAIL: address, UNSUBSCRIBE_URL: minijinja.safe(unsubscribe_url)}
        return self._variants[variant_for(self.campaign, address).name].render(values)

    def rehearse(self) -> None:
        """Find before sending what compiling does not, such as a misspelt filter or an endless loop."""
        for variant in self._variants.values():
            try:
                variant.render(dict.fromkeys(variant.names, "1"))
            except TemplateError as error:
                if not error.from_values:
                    raise


class _CompiledVariant:
    def __init__(self, variant: Variant, bounds: Bounds) -> None:
        self._wording = wording = variant.wording
        self._prefix = f"variant {variant.name}: " if variant.name else ""
        self._environment = minijinja.Environment(
            fuel=FUEL, debug=False, pycompat=False, undefined_behavior="strict", keep_trailing_newline=True
        )
        for function in list(self._environment.globals):
            self._environment.remove_global(function)
        self._keys: dict[str, str] = {}
        self.names: set[str] = set()
        sources = {"subject": wording.subject, "text": wording.text, "html": wording.html}
        sources |= {f"headers.{name}": value for name, value in wording.headers.items()}
        for field, source in sources.items():
            if source and ("{{" in source or "{%" in source or "{#" in source):
                if cause := bounds.find_excess(source):
                    raise TemplateError(self._prefix + field, cause)
                self._compile(field, source)

    def render(self, values: dict[str, str]) -> Wording:
        subject, text, html = self._wording.subject, self._wording.text, self._wording.html
        return Wording(
            self._fill("subject", subject, values, MAX_HEADER_OUTPUT),
            text and self._fill("text", text, values, MAX_OUTPUT),
            html and self._fill("html", html, values, MAX_OUTPUT),
            {
                name: self._fill(f"headers.{name}", value, values, MAX_HEADER_OUTPUT)
                for name, value in self._wording.headers.items()
            },
        )

    def _compile(self, field: str, source: str) -> None:
        key = self._keys[field] = field + (".html" if field == "html" else ".txt")  # It decides escaping.
        try:
            self._environment.add_template(key, source)
        except minijinja.TemplateError as error:
            raise self._explain(field, error) from None
        self.names |= self._environment.undeclared_variables_in_template(key)

    def _fill(self, field: str, source: str, values: dict[str, str], limit: int) -> str:
        if field not in self._keys:
            return source
        try:
            output = self._environment.render_template(self._keys[field], **values)
        except minijinja.TemplateError as error:
            if error.kind == "UndefinedError" and (missing := sorted(self.names - values.keys())):
                raise TemplateError(self._prefix + field, f"no value for {', '.join(missing)}") from None
            raise self._explain(field, error) from None
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # A Rust panic, whose class cannot be imported.
                raise
            raise TemplateError(self._prefix + field, "the template engine failed") from None
        if len(output) > limit:
            raise TemplateError(self._prefix + field, f"it comes to more than {limit:,} characters")
        return output

    def _explain(self, field: str, error: minijinja.TemplateError) -> TemplateError:
        if error.kind == "OutOfFuel":
            cause = "it takes too many steps or makes too much text"
        else:
            cause = ascii(error.detail or error.message.partition(" (in ")[0])[1:-1][:200]
        from_values = not error.kind.startswith(_FAULTS)
        return TemplateError(self._prefix + field, f"line {error.line}: {cause}", from_values=from_values)
