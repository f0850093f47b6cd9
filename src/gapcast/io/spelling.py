"""When two pieces of text mean the same label, category or column, and when they mean nothing."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null"})


def label_key(label: object) -> str:
    """What spellings of one label share: "Yes" and " yes." agree, and so do "+1", "1" and "1.0".

    Different labels may share it too, as "1.1" and "1.10" do. `levels.Spellings` tells the two cases apart.
    """
    text = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    text = text.removesuffix(".") or text
    # Python reads "1_2" as twelve.
    if "_" in text:
        return text
    try:
        return str(int(text))
    except ValueError:
        try:
            number = float(text)
        except ValueError:
            return text
    return str(number).removesuffix(".0") if math.isfinite(number) else text


def _name_key(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name).casefold())


def match_names(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Each wanted name's position: as spelt, or else if just one differs only in case and spacing."""
    exact = {name: position for position, name in enumerate(names)}
    if all(name in exact for name in wanted):
        return [exact[name] for name in wanted]
    taken = set(wanted)
    spare = [(_name_key(name), position) for position, name in enumerate(names) if name not in taken]
    counts = Counter(key for key, _ in spare)
    loose = {key: position for key, position in spare if counts[key] == 1}
    return [exact[name] if name in exact else loose.pop(_name_key(name), None) for name in wanted]


def distinct_names(names: Sequence[str]) -> list[str]:
    """Number the repeats: "gene", "gene (2)"."""
    taken, seen, result = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name} ({seen[name]})" in taken:
            seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return result
