"""Hides the logins in URLs. Everything that kvcompat prints or stores goes through `redact`."""

import re

MASK = "****"

# The user name of SSH is no secret. A password may hold a slash that nobody escaped, and a port is not one.
_USER = re.compile(r'(?<=://)(?:[^/\s"@:\[]*:(?!\d*/)[^\s"@]{0,200}/)?[^/\s"]*@')
# Some errors name the path and the query without the host. A bracket or a quote at the end belongs to the sentence.
_QUERY = re.compile(r"""(://[^\s"?]{0,2000}\?|/[^\s"/?]*\?(?=[\w.%-]+=))(?:[^\s"`<>\\#]|\\u)*[^\s"`<>\\#')\],.:;]""")
# pytest cuts the middle out of a long value, and the @ with it.
_CUT_SHORT = re.compile(r'(?<=://)[^/\s"@:]*:[^/\s"@]{1,200}?(?=\.\.\.)')


def redact(text: str) -> str:
    """Mask the user name, password and query of each URL. JSON stays valid."""
    return _QUERY.sub(rf"\1{MASK}", _CUT_SHORT.sub(MASK, _USER.sub(_masked_user, text)))


def _masked_user(found: re.Match[str]) -> str:
    is_ssh_user = found.string.endswith("ssh://", 0, found.start()) and ":" not in found[0]
    return found[0] if is_ssh_user else f"{MASK}@"


def has_login(text: str) -> bool:
    return redact(text) != text
