"""Every rule that goes by the words of a task or a tool. They know English, and a little Chinese.

None makes a call. Each picks among lookups or values, or takes a write out of what a model may choose.
"""

import re

CALCULATOR = re.compile(r"calc|calculat(e|or)|math|arithmetic", re.I)
"""A calculator's whole name."""
PROSE = re.compile(
    r"^q$|query|keyword|question|prompt|task|sql|^code|command|text|message|content|subject|note|reason|summary"
    r"|descri|comment|path|(^|_)(file|url|date|time)|expr|formula"
)
"""Parameters whose values are composed, and not copied from the task."""
VAGUE = re.compile("name|id|number|key")
"""Parameters that do not say what kind of thing they take."""
NUMERIC = re.compile("(^|_)(id|number|no|year|zip|key)$")
"""String parameters that a number may fill."""
CODED = re.compile(r"code|currenc|symbol|ticker|abbrev|airport|\b[A-Z]{3}\b")
"""Parameters and tools that take a short code, which the task may not spell out."""
PLURAL = re.compile("[a-z ]+[^aisu]s")
SPELLED = re.compile(
    r"\b(one|two|three|four|five|six|seven|eight|nine|ten|dozen|hundred|thousand)\b|[一二两三四五六七八九十百千]", re.I
)
CHOICE = re.compile(r"\b(which|who|or)\b", re.I)
COMBINES = re.compile(r"\b(how .* than|together|in all|in total|combined|sum|average|difference)\b", re.I)

FORBIDS = re.compile(
    r"\b(do ?n[o'’]t|never|no need|not to|(must|should|need) ?n[o'’]t)\b|不要|不用|不必|无需|请勿|^别", re.I
)
CONDITION = re.compile(
    r"\b(if|unless|only when|in case|provided|as long as|otherwise)\b|如果|要是|假如|若|除非|否则", re.I
)
OTHERWISE = re.compile(r"\b(otherwise|else|if not|if it is ?n[o'’]t)\b|否则|不然", re.I)
EVERY = re.compile(r"\b(each|every|all)\b|每|所有", re.I)

_READS = re.compile(
    r"(get|list|look|find|search|return|give|read|check|fetch|show|count|tell|query|queries|retrieve|describe"
    r"|calculate|compute|convert|evaluate|translate|do|does|is|are|has|how|what|who|when|where|which|why|whether)s?\b"
    r"|查|列出|获取|返回|搜索|读取|计算",
    re.I,
)
_WRITES = re.compile(
    r"(add|append|apply|approve|assign|book|buy|cancel|charge|clear|close|create|delete|drop|edit|insert|mark|move"
    r"|notify|pay|post|publish|refund|remove|rename|reserve|reset|restart|save|schedule|send|set|start|stop|submit"
    r"|transfer|turn|update|upload|write)(_|$)"
)
_VERB_FIRST = re.compile(r"[A-Za-z-]+ (an?|the|all|one|some|more|every|each|up|out|off)\b")
_FILLER = re.compile(
    "get|find|fetch|look|up|lookup|info|details?|of|for|by|to|the|an?|in|is|how|what|who|and|that|has|doe?s?|are"
    "|ha[vd]e?|it|its|many|much|which|where|when|one|on|at|per|with|from|returns?|gives?"
)
_COURTESY = re.compile(
    "please|pls|kindly|can|could|would|will|you|me|us|we|i|d|s|my|our|need|want|like|let|go|ahead|just|now|right|away"
    "|thanks?|hi|hello|hey|ok|okay|give|make|issue|process|put|through|number|请|帮|我|你|您|把|给|将|的|一|下|吧|麻|烦|谢|为|对|进|行"
)
_HAN = "\u3400-\u9fff"


def sounds_like_action(name: str, description: str) -> bool | None:
    """Whether a tool is named or described by a verb other than one for reading. None if its words do not tell."""
    if _WRITES.match(name):
        return True
    if _READS.match(name.replace("_", " ")) or _READS.match(description):
        return False
    if _VERB_FIRST.match(description):
        return True
    return False if description[:1].isascii() and description else None


def clauses(task: str) -> list[str]:
    return [part.strip() for part in re.split(r"[.?!;](?:\s|$)|[。？！；\n]", task) if part.strip()]


def plain_words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]{2,}", text.lower()) if not _FILLER.fullmatch(word)]


def stems(text: str) -> set[str]:
    """In Chinese, each pair of characters counts as a word."""
    pairs = re.findall(f"(?=([{_HAN}]{{2}}))", text)
    return {word.removesuffix("s")[:5] for word in plain_words(re.sub(f"[{_HAN}]", " ", text))} | set(pairs)


def is_filler(word: str) -> bool:
    return bool(_FILLER.fullmatch(word.lower()) or _COURTESY.fullmatch(word.lower()))


def units(text: str) -> set[str]:
    """The words that carry meaning, in the singular, and each such Chinese character."""
    found = re.findall(rf"[{_HAN}]|[^\W\d_{_HAN}]+", text.lower())
    return {word.removesuffix("s") for word in found if not is_filler(word)}


def is_one_value(phrase: str) -> bool:
    """A word, a code such as `K-7`, a name of several words, or a few Chinese characters."""
    if re.search(f"[{_HAN}]", phrase):
        return bool(re.fullmatch(f"[{_HAN}]{{2,4}}", phrase))
    return bool(re.fullmatch(r"\w+(?:[-./]\w+)*|[A-Z][a-z]+(?: [A-Z][a-z]+)+", phrase))


def shares_a_word(one: str, other: str) -> bool:
    return bool(stems(one) & stems(other))


def singulars(phrase: str) -> tuple[str, str]:
    return re.sub("(?<![isu])s$", "", phrase), phrase.removesuffix("es")
